"""Each trainer's adapter beside today's wrappers, around the env that costs nothing.

Needs Isaac Lab and the trainers. Ours give true final observations; Isaac Lab's give none here.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from benchmarks.free_env import FreeEnv
from benchmarks.measure import Result, seconds_per_call
from gymvec_compat import trainers, wrap

_ROWS = 4096


def run(device: str) -> Iterator[Result]:
    actions = torch.zeros(_ROWS, 12, device=device)
    yield from _sb3(device, actions)
    yield from _torchrl(device, actions)
    yield from _thin_adapters(device, actions)


def _sb3(device: str, actions: torch.Tensor) -> Iterator[Result]:
    from isaaclab_rl.sb3 import Sb3VecEnvWrapper

    ours = trainers.to_sb3(FreeEnv(_ROWS, device))
    fast, full = (_isaac_labs(Sb3VecEnvWrapper, device, fast_variant=v) for v in (True, False))
    ours, fast, full = (_stepper(env, actions.cpu().numpy()) for env in (ours, fast, full))
    yield Result("SB3: speed against Isaac Lab's fast variant", _ratio(ours, fast), "x", at_least=1)
    yield Result("SB3: speed against its full variant", _ratio(ours, full), "x", at_least=30)
    # Isaac Lab's wrapper steps the bare env, so what ours pays for exactness counts against it.
    own = _stepper(wrap(FreeEnv(_ROWS, device)), actions)
    infos = _stepper(SimpleNamespace(reset=list, step=lambda _: [{} for _ in range(_ROWS)]), None)
    calls = {
        "a step of ours": ours,
        "a step of Isaac Lab's fast variant": fast,
        "our own step, without the adapter": own,
        "an empty info dict for each row": infos,
    }
    for work, seconds in seconds_per_call(calls).items():
        yield Result(f"SB3: {work}", 1e6 * seconds, "µs")


def _torchrl(device: str, actions: torch.Tensor) -> Iterator[Result]:
    from isaaclab_rl.torchrl import IsaacLabTorchRLWrapper
    from torchrl.envs import GymWrapper

    def stepper(env: Any) -> Callable[[], None]:
        current = env.reset()

        def step() -> None:
            nonlocal current
            current = env.step_and_maybe_reset(current.set("action", actions))[1]

        return step

    ours = stepper(trainers.to_torchrl(FreeEnv(_ROWS, device)))
    isaac_labs = stepper(_isaac_labs(IsaacLabTorchRLWrapper, device))
    same_step = wrap(FreeEnv(_ROWS, device), array_type="numpy", obs_group="policy")
    stock = stepper(GymWrapper(same_step, device=device))
    yield Result(
        "TorchRL: speed against Isaac Lab's wrapper", _ratio(ours, isaac_labs), "x", at_least=1
    )
    yield Result(
        "TorchRL: speed against GymWrapper in Same-Step", _ratio(ours, stock), "x", at_least=20
    )


def _thin_adapters(device: str, actions: torch.Tensor) -> Iterator[Result]:
    adapters = {
        "skrl": (trainers.to_skrl, _as_columns, 30),
        "RSL-RL": (trainers.to_rsl_rl, _with_time_outs, 30),
        "rl_games": (trainers.to_rl_games, _with_time_outs, None),
    }
    for name, (adapter, operations, at_most) in adapters.items():
        # Both step one env, so that they work on the same memory.
        envs = wrap(FreeEnv(_ROWS, device))
        inline = SimpleNamespace(reset=envs.reset, step=partial(operations, envs))
        sides = {"own": envs, "adapter": adapter(envs), "inline": inline}
        calls = {side: _stepper(env, actions) for side, env in sides.items()}
        seconds = seconds_per_call(calls, rounds=2000, batch=2)
        added, least = (1e6 * (seconds[side] - seconds["own"]) for side in ("adapter", "inline"))
        yield Result(f"{name}: added to our own step", added, "µs", at_most=at_most)
        yield Result(f"{name}: added by its tensor operations alone", least, "µs")


def _as_columns(envs: Any, actions: torch.Tensor) -> Any:
    obs, reward, terminated, truncated, info = envs.step(actions)
    return obs, *(each.unsqueeze(1) for each in (reward, terminated, truncated > terminated)), info


def _with_time_outs(envs: Any, actions: torch.Tensor) -> Any:
    obs, reward, terminated, truncated, info = envs.step(actions)
    return obs, reward, info["_final_obs"].long(), truncated > terminated, info


def _isaac_labs(wrapper: Any, device: str, **settings: Any) -> Any:
    """Isaac Lab's wrappers check the env's class, and read two of its attributes."""
    env: Any = FreeEnv(_ROWS, device)
    env.cfg, env.obs_buf = SimpleNamespace(is_finite_horizon=False), {"policy": env.obs}
    with mock.patch(f"{wrapper.__module__}.check_env_type"):
        return wrapper(env, **settings)


def _stepper(env: Any, actions: Any) -> Callable[[], object]:
    """Keeps a step's result until the next has run, as a trainer does."""
    kept = [env.reset()]

    def step() -> None:
        kept[0] = env.step(actions)

    return step


def _ratio(ours: Callable[[], object], other: Callable[[], object]) -> float:
    seconds = seconds_per_call({"ours": ours, "other": other}, rounds=15, batch=20)
    return seconds["other"] / seconds["ours"]
