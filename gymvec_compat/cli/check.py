"""Check a task against each autoreset mode's rules, and its final observations by replay."""

import argparse
import copy
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gymvec_compat.cli import assets
from gymvec_compat.cli.task import MODES, add_task_arguments, open_task, positive_integer
from gymvec_compat.core.options import parse_mode
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.tasks.stand_ins.served import is_served
from gymvec_compat.testing import CheckFailed, CheckReport, Status, check_vector_env
from gymvec_compat.testing.report import FORMAT_VERSION

_STYLES = {Status.PASSED: "green", Status.FAILED: "bold red"}
_TRAINED_IN = AutoresetMode.SAME_STEP
_NEED_MASKS = ("masked_reset", "isolation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", help="a task, as id or module:id")
    add_task_arguments(parser, num_envs=8)
    assets.add_asset_arguments(parser)
    add = parser.add_argument
    add(
        "--autoreset-mode",
        "--mode",
        action="append",
        metavar="MODE",
        help="SameStep, NextStep or Disabled; repeatable (default: all three). "
        "A refusal of SameStep, which train uses, is a failure",
    )
    add("--bare", action="store_true", help="judge the simulator's own env, unconverted")
    add(
        "--compute-final-obs",
        action="store_true",
        help="with --bare: turn on Isaac Lab's cfg.compute_final_obs",
    )
    add("--rule", action="append", help="try this rule only; repeatable")
    add("--steps", type=positive_integer, help="the length of the first run")
    add("--seed", type=int, default=0, help="chooses the seeds and actions (default: 0)")
    add("--tolerance", type=float, default=1e-6, help="for floats (default: 1e-6)")
    add("--json", action="store_true", help="write JSON instead of tables")


def run(arguments: argparse.Namespace) -> int:
    if arguments.compute_final_obs and not arguments.bare:
        raise ValueError("--compute-final-obs is a setting of the bare env. Add --bare.")
    if arguments.bare and arguments.autoreset_mode:
        raise ValueError(
            "The bare env has only its own mode. Leave out --autoreset-mode or --bare."
        )
    modes = [parse_mode("--autoreset-mode", mode) for mode in arguments.autoreset_mode or MODES]
    reports: list[CheckReport] = []
    refused: dict[str, str] = {}

    if is_served(arguments.id.strip(), arguments.override):
        assets.prefer_stand_ins(arguments)
    stdout = sys.stdout
    with open_task(arguments) as make_vec:
        with _library_output_on_stderr(stdout):
            if arguments.bare:
                make_bare = _bare_factory(make_vec, arguments)
                reports.append(_check(make_bare, arguments, arguments.rule))
            for mode in () if arguments.bare else dict.fromkeys(modes):
                try:
                    reports.append(_check_mode(make_vec, mode, arguments))
                except UnsupportedError as refusal:
                    refused[mode.value] = str(refusal)
        if not reports:
            raise UnsupportedError(next(iter(refused.values())))
        failed = _TRAINED_IN.value in refused or any(report.failures for report in reports)
        # Isaac Sim can end the process as it shuts down, so write first.
        stand_in = assets.has_stand_in_robot(make_vec)
        if arguments.json:
            document = {
                "format_version": FORMAT_VERSION,
                "id": arguments.id,
                "bare": arguments.bare,
                "failed": failed,
                "reports": [report.to_dict() for report in reports],
                "refused": refused,
                "stand_in_robot": stand_in,
            }
            print(json.dumps(document, indent=2), file=stdout)
        else:
            console = Console(file=stdout, markup=False, highlight=False)
            _show(console, arguments, reports, refused)
            if stand_in:
                console.print(assets.NOTICE)
        stdout.flush()
    return int(failed)


def _check_mode(make_vec: Any, mode: AutoresetMode, arguments: argparse.Namespace) -> CheckReport:
    make_env = functools.partial(make_vec, autoreset_mode=mode)
    if mode is not _TRAINED_IN:
        return _check(make_env, arguments, arguments.rule)
    # train passes masked_resets=False, so only the rules that need a mask get another env.
    report = _check(functools.partial(make_env, masked_resets=False), arguments, arguments.rule)
    results = {result.rule: result for result in report.results}
    if rules := [rule for rule in _NEED_MASKS if rule in results]:
        with suppress(UnsupportedError):
            masked = _check(make_env, arguments, rules)
            results |= {rule: masked[rule] for rule in rules}
            results |= {failure.rule: failure for failure in masked.failures}
            names = tuple(sorted({*report.approximations, *masked.approximations}))
            report = dataclasses.replace(report, results=(*results.values(),), approximations=names)
    return report


def _check(
    make_env: Callable[[], Any], arguments: argparse.Namespace, rules: list[str] | None
) -> CheckReport:
    settings = {name: getattr(arguments, name) for name in ("seed", "steps", "tolerance")}
    try:
        return check_vector_env(make_env, rules=rules, **settings)
    except CheckFailed as failure:
        return failure.report


def _bare_factory(make_vec: Any, arguments: argparse.Namespace) -> Callable[[], Any]:
    cfg = make_vec.keywords.get("cfg")
    if arguments.compute_final_obs:
        if not hasattr(cfg, "compute_final_obs"):
            raise UnsupportedError(
                f"{arguments.id} has no cfg.compute_final_obs, which came with Isaac Lab 3. "
                "Leave out --compute-final-obs."
            )
        cfg.compute_final_obs = True
    if cfg is not None:
        return lambda: gym.make(make_vec.args[0], cfg=copy.deepcopy(cfg), disable_env_checker=True)

    def native() -> Any:
        # Only a conversion can make such an env. Converting it to its own mode changes nothing.
        for mode in MODES:
            try:
                return make_vec(autoreset_mode=mode).unwrapped.native
            except UnsupportedError as error:
                refusal = error
        raise refusal

    return native


@contextmanager
def _library_output_on_stderr(stdout: Any) -> Iterator[None]:
    """Compiled libraries write to the file descriptor, past ``sys.stdout``."""
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _show(
    console: Console,
    arguments: argparse.Namespace,
    reports: list[CheckReport],
    refused: dict[str, str],
) -> None:
    for report in reports:
        statuses = [result.status for result in report.results]
        caption = ", ".join(f"{statuses.count(s)} {s.value}" for s in Status if s in statuses)
        if report.approximations:
            caption += f". Approximations in use: {', '.join(report.approximations)}"
        kind = f"{'bare, ' * arguments.bare}{report.autoreset_mode}, {report.num_envs} envs"
        title = Text(f"{arguments.id}: {kind}")
        table = Table(title=title, caption=Text(caption), box=box.ROUNDED)
        table.add_column("rule", no_wrap=True)
        table.add_column("result", no_wrap=True)
        table.add_column("detail", overflow="fold")
        for result in report.results:
            status = Text(result.status.value, style=_STYLES.get(result.status, "yellow"))
            table.add_row(result.rule, status, Text(result.describe()))
        console.print(table)
    for mode, reason in refused.items():
        console.print(Text(f"{mode} is refused: {reason}"))
    if _TRAINED_IN.value in refused:
        console.print(
            "The check has failed, as train and the trainer adapters need SameStep. To check only "
            "another mode, name it with --mode."
        )
