"""The layer's own cost, around an env that costs nothing."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch.profiler import ProfilerActivity, profile

import gymvec_compat
from benchmarks.free_env import FreeEnv, RobotLikeEnv
from benchmarks.measure import Result, count_operations, seconds_per_call
from benchmarks.parts import profile_parts

_NUM_ENVS = 4096
_STATISTICS = [gym.wrappers.vector.RecordEpisodeStatistics]
_MEGABYTE = 2**20


def run(device: str) -> Iterator[Result]:
    yield from _against_copying(device)
    yield from _with_a_robots_state(device)
    yield from _against_gymnasium(device)
    yield from _with_ten_times_the_rows(device)
    yield _growth_over_many_steps(device)


def _stepper(
    device: str, num_envs: int = _NUM_ENVS, task: type[FreeEnv] = FreeEnv, **options: Any
) -> Callable[[], Any]:
    envs = gymvec_compat.wrap(task(num_envs, device), **options)
    envs.reset()
    actions: Any = torch.zeros(num_envs, 12, device=device)
    if options.get("array_type") == "numpy":
        actions = actions.cpu().numpy()

    def step_and_reset() -> None:
        _, _, terminated, truncated, _ = envs.step(actions)
        envs.reset(options={"reset_mask": terminated | truncated})

    is_disabled = envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED
    step = step_and_reset if is_disabled else lambda: envs.step(actions)
    for _ in range(40):  # past the first checks
        step()
    return step


def _against_copying(device: str) -> Iterator[Result]:
    env, actions = FreeEnv(_NUM_ENVS, device), torch.zeros(_NUM_ENVS, 12, device=device)

    def copy_outputs() -> list[torch.Tensor]:
        obs, *values, _ = env.step(actions)
        return [each.clone() for each in (obs["policy"], obs["policy"], *values)]

    def unprotected() -> list[torch.Tensor]:
        """Same-Step's tensor operations in a straight line, with no journal and no check."""
        obs, reward, terminated, truncated, _ = env.step(actions.clone())
        ended = terminated | truncated
        ids, first = ended.nonzero().squeeze(1), obs["policy"].clone()
        final = first.index_copy(0, ids, obs["policy"].index_select(0, ids))
        return [first, final, *(each.clone() for each in (reward, terminated, truncated, ended))]

    steps = {mode.value: _stepper(device, autoreset_mode=mode) for mode in AutoresetMode}
    seconds = seconds_per_call({"copying": copy_outputs, "unprotected": unprotected, **steps})
    ratio = seconds["SameStep"] / seconds["copying"]
    yield Result("Free env, SameStep: time over that of copying its outputs", ratio, "x", at_most=2)
    ratio = seconds["unprotected"] / seconds["copying"]
    yield Result("Free env, SameStep's tensor operations alone: the same ratio", ratio, "x")
    yield Result("Free env: copying its outputs", 1e6 * seconds["copying"], "µs")
    for mode, step in steps.items():
        yield Result(f"Free env, {mode}: a step", 1e6 * seconds[mode], "µs")
        yield Result(f"Free env, {mode}: a step", count_operations(step), "operations")
    yield from profile_parts("Free env, SameStep", steps["SameStep"], 500)


def _with_a_robots_state(device: str) -> Iterator[Result]:
    env, actions = RobotLikeEnv(_NUM_ENVS, device), torch.zeros(_NUM_ENVS, 12, device=device)
    steps = {m.value: _stepper(device, task=RobotLikeEnv, autoreset_mode=m) for m in AutoresetMode}
    seconds = seconds_per_call({"bare": lambda: env.step(actions), **steps}, batch=10)
    for mode, step in steps.items():
        work = f"Free env with a robot task's state, {mode}: added"
        yield Result(work, 1e6 * (seconds[mode] - seconds["bare"]), "µs")
        yield Result(work, count_operations(step), "operations")


class _AsVectorEnv(VectorEnv[Any, Any, Any]):
    """The free env as Gymnasium's wrappers need it, with a final observation for each ended row."""

    def __init__(self, env: FreeEnv) -> None:
        self._env, self.num_envs, self.metadata = env, env.num_envs, env.metadata
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.single_observation_space = env.single_observation_space
        self.single_action_space = env.single_action_space

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        return self._env.reset()[0], {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = self._env.step(actions)
        final_obs = {"policy": obs["policy"].clone()}
        obs = {"policy": obs["policy"].clone()}
        info = {"final_obs": final_obs, "_final_obs": truncated}
        return obs, reward.clone(), terminated.clone(), truncated.clone(), info


def _against_gymnasium(device: str) -> Iterator[Result]:
    from gymnasium.wrappers.vector import ArrayConversion, RecordEpisodeStatistics

    source = _AsVectorEnv(FreeEnv(_NUM_ENVS, device))
    converted = ArrayConversion(source, torch, np, env_device=device, target_device="cpu")
    stack = RecordEpisodeStatistics(converted)
    stack.reset()
    actions = np.zeros((_NUM_ENVS, 12), dtype=np.float32)
    ours = _stepper(device, array_type="numpy", wrappers=_STATISTICS)
    on_device = torch.from_numpy(actions).to(device)
    calls = {"stack": lambda: stack.step(actions), "copying": lambda: source.step(on_device)}
    seconds = seconds_per_call({"ours": ours, **calls})
    work = "Free env to NumPy, with episode statistics"
    speed_up = seconds["stack"] / seconds["ours"]
    yield Result(f"{work}: speed over Gymnasium's wrappers", speed_up, "x", at_least=10)
    ceiling = seconds["stack"] / seconds["copying"]
    yield Result(f"{work}: the same for only copying the outputs", ceiling, "x")
    yield Result(f"{work}: a step", 1e6 * seconds["ours"], "µs")


def _with_ten_times_the_rows(device: str) -> Iterator[Result]:
    steps = {"small": _stepper(device), "large": _stepper(device, 10 * _NUM_ENVS)}
    seconds = seconds_per_call(steps, batch=10)
    memory = {size: _bytes_allocated(step, device) for size, step in steps.items()}
    for name, amounts in (("time", seconds), ("memory allocated", memory)):
        ratio = amounts["large"] / amounts["small"]
        yield Result(f"Free env, 40,960 over 4096 envs: {name}", ratio, "x", at_most=11)


def _bytes_allocated(step: Callable[[], Any], device: str) -> float:
    if device.startswith("cuda"):
        before = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
        step()
        return float(torch.cuda.memory_stats()["allocated_bytes.all.allocated"] - before)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    return float(sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events()))


def _growth_over_many_steps(device: str) -> Result:
    import psutil

    step = _stepper(device, wrappers=_STATISTICS)

    def memory_after(steps: int) -> float:
        for _ in range(steps):
            step()
        gc.collect()
        on_device = torch.cuda.memory_allocated() if device.startswith("cuda") else 0
        return float(psutil.Process().memory_info().rss + on_device)

    before = memory_after(2000)
    growth = (memory_after(100_000) - before) / _MEGABYTE
    # The allocator alone moves the total by about one batch of observations.
    return Result("Free env, 100,000 steps: growth in memory", growth, "MiB", at_most=2)
