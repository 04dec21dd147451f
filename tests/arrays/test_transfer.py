"""What crosses between devices. What needs CUDA is in ``tests/gpu``."""

import numpy as np
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from gymvec_compat import wrap
from gymvec_compat.arrays.transfer import CPU, Transfer
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from tests.gpu.counting import Crossings
from tests.helpers import step_through

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.int64]


@st.composite
def tensors(draw):
    shape = draw(st.sampled_from([(), (0,), (1,), (3,), (3, 5)]))
    values = torch.arange(2 * int(np.prod(shape))).to(draw(st.sampled_from(DTYPES)))
    return values[:: draw(st.sampled_from([1, 2]))][: int(np.prod(shape))].reshape(shape).t()


@given(st.lists(tensors(), min_size=1, max_size=6))
def test_packing_keeps_values_shapes_and_dtypes_and_shares_no_memory(originals):
    moved = Transfer(CPU).move_packed(originals)
    for original, copy in zip(originals, moved, strict=True):
        assert copy.dtype == original.dtype
        assert torch.equal(copy, original)
    storages = [t.untyped_storage().data_ptr() for t in (*originals, *moved) if t.numel()]
    assert len(set(storages)) == len(storages)


def test_output_on_another_device_is_one_transfer_with_only_the_ended_rows():
    """The meta device holds no data, but copies to it are real operations to count."""
    space = spaces.Dict(state=spaces.Box(0, 9, (100,)), image=spaces.Box(0, 9, (4,), np.uint8))
    envs = wrap(SameStepCounterEnv(CounterTask(observation_space=space)), output_device="meta")
    envs.reset()
    with Crossings() as crossings:
        obs, *_, info = step_through(envs, torch.zeros(3, 1), 2)[-1]
    assert crossings.routes == [("cpu", "meta")] * 2
    assert 404 < crossings.sizes[1] - crossings.sizes[0] < 2 * 404
    assert {leaf.device.type for leaf in tree_leaves((obs, info))} == {"meta"}
    assert (obs["image"].dtype, info["final_obs"]["state"].shape) == (torch.uint8, (3, 100))


def test_bfloat16_is_kept_for_torch_and_widened_for_numpy():
    class Env(SameStepCounterEnv):
        def _get_observations(self):
            return super()._get_observations().bfloat16()

    assert wrap(Env()).reset()[0].dtype == torch.bfloat16
    envs = wrap(Env(), array_type="numpy")
    envs.reset()
    obs, *_, info = step_through(envs, np.zeros(3), 2)[-1]
    assert obs.dtype == info["final_obs"][0].dtype == np.float32
    assert obs in envs.observation_space
    assert info["final_obs"][0].tolist() == [2]
