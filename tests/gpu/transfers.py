"""What crosses between the host and a GPU."""

import gymnasium as gym
import numpy as np
import torch

from gymvec_compat import Scenario, evaluate, register, wrap
from gymvec_compat.arrays.transfer import Transfer
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.state.tensors import Snapshot
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.testing.mocks import SameStepCounterEnv
from tests.gpu.cases import case, named
from tests.gpu.counting import Crossings, count_waits
from tests.helpers import MODES, SAME_STEP, assert_same, step_through

ROWS = 24


def cartpoles(device, **options):
    register(CARTPOLE_ID)
    envs = gym.make_vec(CARTPOLE_ID, ROWS, device=device, max_episode_length=6, **options)
    envs.reset(seed=0)
    envs.unwrapped.episode_length_buf = torch.arange(ROWS) % 6
    return envs


@case(
    mode=named(*MODES), options={"numpy": {"array_type": "numpy"}, "cpu": {"output_device": "cpu"}}
)
def host_output_equals_device_output(device, mode, options):
    actions = np.linspace(-1, 1, ROWS)
    common = {"autoreset_mode": mode, "final_obs_format": "object"}
    expected = step_through(cartpoles(device, **common), actions, 10)
    results = step_through(cartpoles(device, **common, **options), actions, 10)
    assert_same(results, expected)
    assert not any(getattr(leaf, "is_cuda", False) for leaf in tree_leaves(results))
    assert all(leaf.is_cuda for leaf in tree_leaves(expected[-1][:4]))


@case(mode=named(*MODES))
def device_output_sends_nothing_to_the_host(device, mode):
    statistics = gym.wrappers.vector.RecordEpisodeStatistics
    envs = cartpoles(device, autoreset_mode=mode, wrappers=[statistics])
    with Crossings() as crossings:
        step_through(envs, torch.zeros(ROWS, 1, device=device), 10)
    assert ("cuda", "cpu") not in crossings.routes


@case()
def numpy_output_is_one_pinned_transfer_each_way_and_one_more_wait(device):
    def waits(envs, actions):
        step_through(envs, actions, 5)
        return count_waits(lambda: envs.step(actions))

    on_device = waits(cartpoles(device), torch.zeros(ROWS, device=device))
    envs = cartpoles(device, autoreset_mode=SAME_STEP, array_type="numpy")
    assert waits(envs, np.zeros(ROWS)) == on_device + 1
    with Crossings() as crossings:
        assert "final_obs" in envs.step(np.zeros(ROWS))[4]
    assert crossings.routes == [("cpu", "cuda"), ("cuda", "cpu")]
    assert crossings.is_pinned


@case()
def a_cpu_simulator_takes_cuda_actions_and_masks_and_gives_cuda_output(device):
    envs = wrap(SameStepCounterEnv(), output_device=device)
    envs.reset()
    results = step_through(envs, torch.zeros(3, device=device), 4)
    obs, info = envs.reset(options={"reset_mask": torch.tensor([0, 0, 1], device=device).bool()})
    counts = [result[0][:, 0].tolist() for result in results]
    assert counts == [[1, 1, 1], [0, 2, 2], [1, 0, 3], [0, 1, 4]]
    assert str(obs.device) == device
    assert (obs[:, 0].tolist(), info["final_obs"][:, 0].tolist()) == ([0, 1, 0], [0, 1, 4])


@case()
def a_transfer_works_outside_inference_mode_after_it_has_worked_inside(device):
    for source, target in ((device, "cpu"), ("cpu", device)):
        transfer = Transfer(torch.device(target))
        with torch.inference_mode():
            transfer(torch.zeros(2, device=source))
        assert transfer(torch.ones(2, device=source)).tolist() == [1, 1]


@case()
def any_tensor_is_copied_and_put_back(device):
    base = torch.arange(24, device=device).reshape(4, 6)
    tensors = [base.to(dtype) for dtype in (torch.bool, torch.uint8, torch.float32, torch.half)]
    tensors += [base.clone().t(), base.float()[:, 1], base.float().requires_grad_(), base[:0]]
    tensors += [torch.ones(2), torch.tensor(3.0, device=device)]
    with torch.inference_mode():
        tensors.append(base + 1)
    expected = [tensor.tolist() for tensor in tensors]
    snapshot = Snapshot(tensors)
    with torch.inference_mode():
        for tensor in tensors:
            tensor.zero_()
    snapshot.restore()
    assert [tensor.tolist() for tensor in tensors] == expected
    assert not any(each.requires_grad for each in snapshot._copies)


@case(mode=named(*MODES))
def evaluation_counts_the_episodes(device, mode):
    report = evaluate(
        wrap(SameStepCounterEnv(device=device), autoreset_mode=mode),
        lambda obs: torch.zeros_like(obs),
        scenarios=[Scenario("plain"), Scenario("seeded", seed=0)],
        replicas=3,
        max_steps=4,
        info_keys=["count"],
        success=lambda end: end.obs[:, 0] == end.length,
    )
    seen = [(e.length, e.info["count"], e.success) for e in report.episodes]
    assert seen == [(2, 2, True), (3, 3, True), (4, 4, True)] * 2
