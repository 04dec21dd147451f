"""UniLab, ManiSkill and EmbodiChain: converted throughput against their own autoreset.

A reset is where a conversion costs, so each simulator is timed twice: on steps without one, and
with episodes so staggered that rows end on every step, as they do in a large training run.
"""

import contextlib
import gc
import importlib
import io
import operator
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import torch

from benchmarks.measure import Result, seconds_per_call
from gymvec_compat import wrap

_ROWS = 1024
#: One row in this many ends on each step.
_PERIOD = 100
_ROUNDS_AND_STEPS = {
    "unilab": (100, 2),
    "maniskill": (40, _PERIOD),
    "embodichain": (30, 2),
}
_MODES = ("SameStep", "NextStep")


def _task(name: str) -> Any:
    return importlib.import_module(f"tests_real.simulators.tasks.on_{name}")


def _unilab() -> Any:
    task = _task("unilab")
    cfg = task.config(noisy=True)
    cfg.max_episode_seconds, cfg.terminations["off_rail"] = _PERIOD * cfg.ctrl_dt, None
    return task.make_manager_based_rl_env(cfg, _ROWS)


def _maniskill() -> Any:
    return gym.make(_task("maniskill").TASK_ID, max_episode_steps=_PERIOD)


def _embodichain() -> Any:
    task = _task("embodichain")
    cfg = task.config(_ROWS)
    cfg.max_episode_steps = _PERIOD
    return task.CartTask(cfg)


_SIMULATORS: dict[str, tuple[str, Callable[[], Any]]] = {
    "unilab": (f"UniLab cart and pole, {_ROWS} envs", _unilab),
    "maniskill": ("ManiSkill cart, 1 env", _maniskill),
    "embodichain": (
        f"EmbodiChain on a faked engine that costs nothing, {_ROWS} envs",
        _embodichain,
    ),
}


def run(device: str) -> Iterator[Result]:
    """These tasks run on a CPU only."""
    for name, (work, make) in _SIMULATORS.items():
        yield from _compare(name, work, make)


def _compare(name: str, work: str, make: Callable[[], Any]) -> Iterator[Result]:
    # One env for each side, since a mode carries its waiting rows from step to step.
    with contextlib.redirect_stdout(io.StringIO()):
        converted = {mode: wrap(make(), autoreset_mode=mode) for mode in _MODES}
        source = make()
        converted["bare"] = wrap(source)
    rows = converted["bare"].num_envs
    actions = torch.zeros(rows, 1)
    bare_step = _bare_step(name, source)
    calls = {mode: lambda envs=envs: envs.step(actions) for mode, envs in converted.items()}
    calls["bare"] = lambda: bare_step(actions)

    # A full collection walks every simulator that is imported. That takes as long as several
    # steps, and can fall on the same side's turn in each round.
    gc.freeze()
    # A lone env cannot be staggered, so it is timed over whole episodes.
    cases = {"no resets": torch.full((rows,), -(10**6)), "1% end each step": torch.arange(rows)}
    for case, counts in (cases if rows > 1 else {"whole episodes": torch.zeros(1)}).items():
        for envs in converted.values():
            with contextlib.redirect_stdout(io.StringIO()):
                envs.reset(seed=0)
            envs.episode_length_buf = counts.where(counts < 0, counts % _PERIOD)
        seconds = seconds_per_call(calls, *_ROUNDS_AND_STEPS[name])
        for mode in _MODES:
            share = 100 * seconds["bare"] / seconds[mode]
            yield Result(f"{work}, {mode}, {case}", share, "% of bare")
    for envs in converted.values():
        envs.close()
    gc.unfreeze()


def _bare_step(name: str, env: Any) -> Callable[[torch.Tensor], Any]:
    if name == "unilab":
        outputs = operator.attrgetter("obs", "reward", "terminated", "truncated")
        return lambda actions: outputs(env.step(actions))
    if name != "maniskill":
        return env.step  # type: ignore[no-any-return]
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    env.reset()
    return ManiSkillVectorEnv(env).step  # type: ignore[no-any-return]
