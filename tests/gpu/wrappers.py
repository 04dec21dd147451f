"""The wrappers on a GPU."""

import functools
import tempfile
from unittest import SkipTest

import torch

from gymvec_compat import wrap, wrappers
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from tests.gpu.cases import case, named
from tests.gpu.counting import count_waits
from tests.gpu.pretend import is_pretend
from tests.helpers import MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.wrappers.oracle import pooled_moments
from tests.wrappers.stack import STACK, STEPS, SameStarts, assert_waits_of_wrappers, make


@case(mode=named(SAME_STEP, NEXT_STEP))
def waits_that_the_wrappers_add(device, mode):
    def waits(stack):
        envs, actions = make(device, mode, stack)
        return count_waits(lambda: step_through(envs, actions, STEPS))

    assert_waits_of_wrappers(waits)


@case(mode=named(*MODES), form=named("dense", "object"))
def wrappers_give_the_cpus_numbers(device, mode, form):
    limit = functools.partial(wrappers.TimeLimit, max_episode_steps=4)
    stack = [*STACK, limit, wrappers.CheckFinite, wrappers.RecordEpisodeStatistics]

    def run(device):
        task = SameStarts(8, device, 5)
        envs = wrap(task, autoreset_mode=mode, wrappers=stack, final_obs_format=form)
        envs.reset()
        results = step_through(envs, torch.linspace(-3, 3, 8), STEPS)
        obs, info = envs.reset(options={"reset_mask": [True, False] * 4})
        assert all(str(leaf.device) == device for leaf in tree_leaves((obs, results[-1][:4])))
        finals = [result[4].get("final_obs") for result in results] + [info["final_obs"]]
        return [result[:4] for result in results], obs, finals, list(envs.length_queue)

    assert_same(run(device), run("cpu"), atol=1e-3)


@case()
def statistics_move_between_devices(device):
    on_gpu, _ = make(device, SAME_STEP, [wrappers.NormalizeObservation])
    on_host, actions = make(device, SAME_STEP, [wrappers.NormalizeObservation], array_type="numpy")
    assert on_gpu.obs_rms["policy"].mean.is_cuda
    assert_same(on_host.state_dict(), on_gpu.state_dict(), atol=1e-5)
    on_gpu.load_state_dict(on_host.state_dict())
    assert_same(on_gpu.step(actions)[0], on_host.step(actions)[0], atol=1e-4)


@case()
def statistics_pool_over_nccl(device):
    if is_pretend(device) or not torch.distributed.is_nccl_available():
        raise SkipTest("needs NCCL and a real GPU")
    envs = wrappers.NormalizeObservation(wrap(SameStepCounterEnv(CounterTask((9, 9)), device)))
    envs.reset()
    step_through(envs, torch.zeros(2), 3)
    with tempfile.TemporaryDirectory() as folder, torch.cuda.device(device):
        store = torch.distributed.FileStore(f"{folder}/store", 1)
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        try:
            envs.pool_statistics()
        finally:
            torch.distributed.destroy_process_group()
    samples = [[count] for count in (0, 1, 2, 3)] * 2
    (statistics,) = envs.state_dict()["statistics"].values()
    assert_same(tuple(statistics.values()), (*pooled_moments(samples), 8 + 1e-4), atol=1e-6)
