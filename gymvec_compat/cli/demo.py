"""Show one episode boundary in the three autoreset modes, and the steps a second."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from gymnasium.vector import AutoresetMode
from rich import box
from rich.console import Console
from rich.table import Table

from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.cli import assets
from gymvec_compat.cli.task import MODES, add_task_arguments, open_task
from gymvec_compat.core.describe import Envs
from gymvec_compat.tasks import CARTPOLE_ID

_EPISODE_STEPS = 5
_TIMED_SECONDS = 1.0
_VALUES_SHOWN = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default=CARTPOLE_ID, help="a task (default: %(default)s)")
    add_task_arguments(parser, num_envs=None)
    assets.add_asset_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    arguments.num_envs = arguments.num_envs or (4096 if arguments.id == CARTPOLE_ID else 64)
    if arguments.id != CARTPOLE_ID:
        assets.prefer_stand_ins(arguments)
    console, runs = Console(file=sys.stdout, markup=False, highlight=False), []
    with open_task(arguments) as make_vec:
        for mode in MODES:
            envs = make_vec(autoreset_mode=mode, max_episode_steps=_EPISODE_STEPS, seed=0)
            with closing(envs):
                runs.append(_run(envs))
                title = f"{arguments.id}: {envs.num_envs} envs on {envs.unwrapped.device}"
        console.print(_table(title, runs))
        if assets.has_stand_in_robot(make_vec):
            console.print(assets.NOTICE)
    return 0


def _run(envs: Envs) -> list[str]:
    """A column of the table: what row 0 returned on each step, and then the speed."""
    envs.action_space.seed(0)
    steps = _steps(envs, envs.action_space.sample())
    envs.reset(seed=0)
    cells = [_describe(next(steps)) for _ in range(_EPISODE_STEPS + 2)]
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _TIMED_SECONDS:
        next(steps)
        count += envs.num_envs
    return [*cells, f"{count / elapsed:,.0f} steps/s"]


def _steps(envs: Envs, actions: Any) -> Iterator[tuple[Any, ...]]:
    """Each step's results, and the observation of the masked reset that followed it, if any."""
    resets_by_hand = envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED
    while True:
        obs, reward, terminated, truncated, info = envs.step(actions)
        after_reset = None
        if resets_by_hand and (ended := terminated | truncated).any():
            after_reset, _ = envs.reset(options={"reset_mask": ended})
        yield obs, reward, terminated, truncated, info, after_reset


def _describe(step: tuple[Any, ...]) -> str:
    obs, reward, terminated, truncated, info, after_reset = step
    flags = " terminated" * int(terminated[0]) + " truncated" * int(truncated[0])
    lines = [f"obs   {_values(obs)}", f"r {reward[0]:+.3f}{flags}"]
    if flags and "final_obs" in info:
        lines.append(f"final {_values(info['final_obs'])}")
    if flags and after_reset is not None:
        lines.append(f"reset {_values(after_reset)}")
    return "\n".join(lines)


def _values(obs: Tree) -> str:
    first_row = next(tree_leaves(obs))[0].flatten()
    return " ".join(f"{value:+.3f}" for value in first_row[:_VALUES_SHOWN].tolist())


def _table(title: str, runs: list[list[str]]) -> Table:
    caption = (
        f"Row 0, its episode cut at {_EPISODE_STEPS} steps; the first values of each observation. "
        "final: info['final_obs']. reset: what reset(options={'reset_mask': ...}) returns."
    )
    table = Table("step", title=title, caption=caption, box=box.ROUNDED, show_lines=True)
    for mode in MODES:
        table.add_column(mode.value, no_wrap=True)
    for step in range(_EPISODE_STEPS - 1, _EPISODE_STEPS + 3):
        table.add_row(str(step), *(run[step - 1] for run in runs))
    table.add_row("speed", *(run[-1] for run in runs))
    return table
