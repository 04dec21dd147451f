"""What crosses between devices. The packing runs on the CPU too; the rest needs CUDA."""

import warnings
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat import register, wrap
from gymvec_compat.arrays.transfer import CPU, Transfer
from gymvec_compat.arrays.trees import copy_tree, tree_leaves
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from tests.helpers import MODES, SAME_STEP, assert_same, step_through

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.int64]


class Crossings(TorchDispatchMode):
    """Collects the route and size of every copy between devices."""

    def __init__(self):
        super().__init__()
        self.routes, self.sizes = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ("_to_copy", "copy_"):
            source = args[name == "copy_"]
            if source.device != result.device:
                self.routes.append((source.device.type, result.device.type))
                self.sizes.append(source.nbytes)
                self.is_pinned = source.is_pinned() or result.is_pinned()
        return result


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


def cartpoles(**options):
    register(CARTPOLE_ID)
    envs = gym.make_vec(CARTPOLE_ID, 256, device="cuda", max_episode_length=12, **options)
    envs.reset(seed=0)
    envs.unwrapped.episode_length_buf = torch.arange(256) % 12
    return envs


@contextmanager
def synchronisations():
    with warnings.catch_warnings(record=True) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        warnings.simplefilter("always")
        caught.clear()
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
def test_on_cuda_the_defaults_are_bit_identical_with_noise_from_its_generator():
    class Noisy(CartpoleEnv):
        def _get_observations(self):
            return {"policy": self.state + torch.randn_like(self.state)}

    def run(env):
        env.reset(seed=0)
        return [copy_tree(env.step(torch.ones(256, 1, device="cuda"))[:4]) for _ in range(40)]

    assert_same(run(wrap(Noisy(256, "cuda"))), run(Noisy(256, "cuda")))


@pytest.mark.cuda
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [{"array_type": "numpy"}, {"output_device": "cpu"}])
def test_host_output_from_cuda_equals_device_output(mode, options):
    actions = np.linspace(-1, 1, 256)
    common = {"autoreset_mode": mode, "final_obs_format": "object"}
    expected = step_through(cartpoles(**common), actions, 30)
    results = step_through(cartpoles(**common, **options), actions, 30)
    assert_same(results, expected)
    assert not any(getattr(leaf, "is_cuda", False) for leaf in tree_leaves(results))
    assert all(leaf.is_cuda for leaf in tree_leaves(expected[-1][:4]))


@pytest.mark.cuda
@pytest.mark.parametrize("mode", MODES)
def test_device_output_sends_nothing_to_the_host(mode):
    envs = cartpoles(autoreset_mode=mode, wrappers=[gym.wrappers.vector.RecordEpisodeStatistics])
    with Crossings() as crossings:
        step_through(envs, torch.zeros(256, 1, device="cuda"), 20)
    assert ("cuda", "cpu") not in crossings.routes


@pytest.mark.cuda
def test_numpy_output_is_one_pinned_transfer_each_way_and_one_more_synchronisation():
    counts = {}
    for array_type in ("torch", "numpy"):
        envs = cartpoles(autoreset_mode=SAME_STEP, array_type=array_type)
        actions = np.zeros(256) if array_type == "numpy" else torch.zeros(256, device="cuda")
        step_through(envs, actions, 5)
        with synchronisations() as caught:
            envs.step(actions)
        counts[array_type] = len(caught)
    with Crossings() as crossings:
        assert "final_obs" in envs.step(actions)[4]
    assert crossings.routes == [("cpu", "cuda"), ("cuda", "cpu")]
    assert crossings.is_pinned
    assert counts["numpy"] == counts["torch"] + 1


@pytest.mark.cuda
def test_a_cpu_simulator_takes_cuda_actions_and_masks_and_gives_cuda_output():
    envs = wrap(SameStepCounterEnv(), output_device="cuda")
    envs.reset()
    results = step_through(envs, torch.zeros(3, device="cuda"), 4)
    obs, info = envs.reset(options={"reset_mask": torch.tensor([0, 0, 1], device="cuda").bool()})
    assert [result[0][:, 0].tolist() for result in results] == [
        [1, 1, 1],
        [0, 2, 2],
        [1, 0, 3],
        [0, 1, 4],
    ]
    assert obs.is_cuda
    assert (obs[:, 0].tolist(), info["final_obs"][:, 0].tolist()) == ([0, 1, 0], [0, 1, 4])
