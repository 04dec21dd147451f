"""The wrappers keep data on the device, and wait for it only where the manual says so."""

import functools
import warnings

import pytest
import torch

from benchmarks.measure import count_work
from gymvec_compat import wrap, wrappers
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.tasks.cartpole import CartpoleEnv
from tests.helpers import DISABLED, SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import gpu_code_paths

STACK = [
    functools.partial(wrappers.RescaleAction, min_action=-2, max_action=2),
    wrappers.ClipAction,
    functools.partial(wrappers.TransformAction, func=torch.neg),
    functools.partial(wrappers.FilterObservation, filter_keys=["policy"]),
    functools.partial(wrappers.FrameStackObservation, stack_size=3, padding_type="zero"),
    wrappers.FlattenObservation,
    wrappers.NormalizeObservation,
    functools.partial(wrappers.TransformObservation, func=torch.tanh),
    wrappers.NormalizeReward,
    functools.partial(wrappers.TransformReward, func=torch.neg),
    functools.partial(wrappers.ClipReward, min_reward=-5),
    functools.partial(wrappers.TimeLimit, max_episode_steps=1000),
]
STEPS = 12


class SameStarts(CartpoleEnv):
    """Start states that do not depend on the device's generator, and staggered time-outs."""

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.state[env_ids] = 0.004 * (env_ids[:, None] - 4.5)
        self.episode_length_buf[env_ids] = env_ids % 3


def make(device, mode, stack, **options):
    envs = wrap(SameStarts(8, device, 5), autoreset_mode=mode, wrappers=stack, **options)
    envs.reset()
    actions = torch.linspace(-3, 3, 8, device=device)
    step_through(envs, actions, STEPS)
    if mode is DISABLED:
        envs.reset()
    return envs, actions


def work_on_cpu(mode, stack):
    with gpu_code_paths():
        envs, actions = make("cpu", mode, stack)
        return count_work(lambda: step_through(envs, actions, STEPS))


def waits_on_cpu(mode, stack):
    return work_on_cpu(mode, stack).waits


def waits_on_cuda(mode, stack):
    envs, actions = make("cuda", mode, stack)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step_through(envs, actions, STEPS)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize(
    "waits", [waits_on_cpu, pytest.param(waits_on_cuda, marks=pytest.mark.cuda)]
)
def test_synchronisations_that_the_wrappers_add(mode, waits):
    bare = waits(mode, [])
    assert waits(mode, STACK) == bare
    assert waits(mode, [wrappers.RecordEpisodeStatistics]) == bare
    assert waits(mode, [wrappers.CheckFinite]) == bare + 2 * STEPS


@pytest.mark.parametrize(
    ("wrapper", "most_operations"),
    [
        (wrappers.RecordEpisodeStatistics, {"SameStep": 6, "NextStep": 6, "Disabled": 12}),
        (wrappers.NormalizeObservation, {"SameStep": 35, "NextStep": 28, "Disabled": 58}),
    ],
)
def test_the_work_that_the_usual_wrappers_add_to_a_step(mode, wrapper, most_operations):
    bare, wrapped = work_on_cpu(mode, []), work_on_cpu(mode, [wrapper])
    assert wrapped.waits == bare.waits
    assert (wrapped.operations - bare.operations) / STEPS <= most_operations[mode.value]


@pytest.mark.cuda
@pytest.mark.parametrize("final_obs_format", ["dense", "object"])
def test_cuda_gives_the_cpus_numbers(mode, final_obs_format):
    limit = functools.partial(wrappers.TimeLimit, max_episode_steps=4)
    stack = [*STACK, limit, wrappers.CheckFinite, wrappers.RecordEpisodeStatistics]
    runs = {}
    for device in ("cpu", "cuda"):
        envs = wrap(
            SameStarts(8, device, 5),
            autoreset_mode=mode,
            wrappers=stack,
            final_obs_format=final_obs_format,
        )
        envs.reset()
        results = step_through(envs, torch.linspace(-3, 3, 8), STEPS)
        obs, info = envs.reset(options={"reset_mask": [True, False] * 4})
        assert all(leaf.device.type == device for leaf in tree_leaves((obs, results[-1][:4])))
        finals = [result[4].get("final_obs") for result in results] + [info["final_obs"]]
        runs[device] = [r[:4] for r in results], obs, finals, list(envs.length_queue)
    assert_same(runs["cuda"], runs["cpu"], atol=1e-3)


@pytest.mark.cuda
def test_statistics_move_between_devices():
    on_gpu, _ = make("cuda", SAME_STEP, [wrappers.NormalizeObservation])
    on_host, actions = make("cuda", SAME_STEP, [wrappers.NormalizeObservation], array_type="numpy")
    assert on_gpu.obs_rms["policy"].mean.is_cuda
    assert_same(on_host.state_dict(), on_gpu.state_dict(), atol=1e-5)
    on_gpu.load_state_dict(on_host.state_dict())
    assert_same(on_gpu.step(actions)[0], on_host.step(actions)[0], atol=1e-4)
