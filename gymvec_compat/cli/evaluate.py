"""Evaluate checkpoints or policies on the whole batch, and show or save the report."""

import argparse
import functools
import importlib
import os
import sys
import traceback
import warnings
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from rich.console import Console

from gymvec_compat.cli.assets import STAND_INS_FLAG, has_asset_root, require_stand_ins
from gymvec_compat.cli.task import add_task_arguments, open_task, positive_integer
from gymvec_compat.conversion import wrap
from gymvec_compat.core.options import suggestion, takes_keyword
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation import Report, Scenario, evaluate
from gymvec_compat.evaluation.display import image_format, printable
from gymvec_compat.evaluation.report import check_writable, place_for
from gymvec_compat.evaluation.scenarios import DEFAULT_SCENARIO, parse_workload
from gymvec_compat.workflows.checkpoints import load_policy
from gymvec_compat.workflows.checkpoints.assets import names_stand_ins
from gymvec_compat.workflows.checkpoints.files import (
    LIBRARIES,
    TORCHSCRIPT,
    Checkpoint,
    library_name,
    read_checkpoint,
    short_names,
)
from gymvec_compat.workflows.checkpoints.own_task import STOCK, OwnTask

_MOST_ENVS = 1024
_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", help="a task, as id or module:id")
    add = parser.add_argument
    add(
        "--checkpoint",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="files that train wrote, or exported TorchScript policies",
    )
    add(
        "--rl_library",
        "--rl-library",
        type=library_name,
        choices=LIBRARIES,
        help="the trainer of a checkpoint whose folder does not name it",
    )
    add(
        "--task-from",
        metavar="RUN",
        help=f"whose task to evaluate on: one checkpoint's run, or {STOCK} (default: the runs')",
    )
    add(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="a class, function, expression or file of a run that may run as code; repeatable",
    )
    add(
        "--policy",
        action="append",
        default=[],
        help="module:callable, which maps a batch of observations to actions, or random; "
        "repeat it to compare policies",
    )
    add("--episodes", type=positive_integer, default=100, help="for each policy (default: 100)")
    add("--out", metavar="FILE", help="save the report as JSON")
    add("--plot", metavar="FILE", help="save a plot, such as report.png")
    add("--max-steps", type=positive_integer, help="truncate episodes at this length")
    add("--seed", type=int, help="makes the run repeatable at the same --num-envs")
    add("--episode-seed", type=int, metavar="S", help="episode r starts from seed S + r in any row")
    add("--success", metavar="KEY", help="the entry of info that tells success")
    add("--success-when", choices=("end", "any"), default="end", help="on which steps it counts")
    add("--info", action="append", default=[], metavar="KEY", help="an entry to keep; repeatable")
    add("--obs-group", metavar="NAME", help="give the policy one group, such as policy")
    add("--array-type", help="what the policy gets: torch (the default) or numpy")
    add(STAND_INS_FLAG, action="store_true", help="run Isaac Lab's tasks with no download")
    add_task_arguments(parser, num_envs=None)


def run(arguments: argparse.Namespace) -> int:
    arguments.num_envs = arguments.num_envs or min(arguments.episodes, _MOST_ENVS)
    seed = parse_single_seed(arguments.seed)
    scenario = Scenario(DEFAULT_SCENARIO, arguments.episode_seed)
    names = [name.strip() for name in arguments.policy]
    _check_before_starting(arguments, names)
    trusted = arguments.trust
    files = [read_checkpoint(path, arguments.rl_library, trusted) for path in arguments.checkpoint]
    checkpoints = dict(zip(short_names(files), files, strict=True))
    if arguments.stand_ins:
        require_stand_ins()
    own = None
    if checkpoints:
        _check_fits_checkpoints(arguments, files)
        seed = 0 if seed is None else seed  # So that all start from the same states.
        own = _own_task(arguments, files)

    console = Console(file=sys.stdout)
    with open_task(arguments, own) as make_vec, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The evaluation was interrupted")  # The table says so.
        # A policy's module may import parts of Isaac Lab that need its runtime.
        policies = {name: _import_policy(name) for name in names}
        with closing(_open_envs(make_vec, arguments, seed, own)) as envs:
            task_id = make_vec.args[0]  # type: ignore[attr-defined]
            for name, checkpoint in checkpoints.items():
                policies[name] = load_policy(checkpoint, envs, task_id, trusted)
            for note in own.notes if own is not None and _is_first_rank() else ():
                console.out(printable(note), highlight=False)
            try:
                report = evaluate(
                    envs,
                    policies,
                    scenarios=[scenario],
                    replicas=arguments.episodes,
                    max_steps=arguments.max_steps,
                    seed=seed,
                    success=arguments.success,
                    success_when=arguments.success_when,
                    info_keys=arguments.info,
                    out=arguments.out,
                )
            except Exception as error:
                kept: Report | None = getattr(error, "report", None)
                if kept is None or not kept.episodes:
                    raise
                if kept.complete:  # The report could not be saved, or success never showed.
                    _show(console, kept, arguments)
                    raise
                traceback.print_exc()
                _show(console, kept, arguments)
                return 1
            # Isaac Sim can end the process as it shuts down, so write first.
            _show(console, report, arguments)
    return 0 if report.complete else _INTERRUPTED


def _own_task(arguments: argparse.Namespace, files: list[Checkpoint]) -> OwnTask:
    runs, is_rooted = [each.run for each in files], has_asset_root()
    own = OwnTask(runs, arguments.task_from, arguments.override, arguments.trust, is_rooted)
    if not is_rooted and own.run is not None and names_stand_ins(own.run.env_cfg):
        require_stand_ins()
    return own


def _open_envs(
    make_vec: Any, arguments: argparse.Namespace, seed: int | None, own: OwnTask | None
) -> Any:
    def make(cfg: Any) -> Any:
        with_cfg = make_vec if cfg is None else functools.partial(make_vec, cfg=cfg)
        return _make_envs(with_cfg, arguments, seed)

    return make(None) if own is None else own.build(make, make_vec.keywords.get("cfg"))


def _make_envs(make_vec: Any, arguments: argparse.Namespace, seed: int | None) -> Any:
    options = {"obs_group": arguments.obs_group, "array_type": arguments.array_type}
    spec = gym.spec(*make_vec.args)
    if _is_single_env(spec) and not arguments.override:
        # Each row is an env of its own, and one without an episode would only be waited for.
        if arguments.num_envs > max(arguments.episodes, _MOST_ENVS):
            raise ValueError(
                f"--num-envs {arguments.num_envs} would make a copy of {spec.id} for each row, "
                f"to run {arguments.episodes} episodes. Pass at most that, or leave it out."
            )
        envs = gym.make_vec(spec.id, arguments.num_envs, vectorization_mode="sync")
        return wrap(envs, output_device=arguments.device, **options)
    try:
        return make_vec(seed=seed, **options)
    except UnsupportedError:
        # Any mode will do, and some tasks allow only this one.
        return make_vec(seed=seed, autoreset_mode="NextStep", **options)


def _is_single_env(spec: EnvSpec) -> bool:
    """Whether its constructor has no way to be told of a batch."""
    if spec.entry_point is None:
        return False
    creator = spec.entry_point
    loaded = load_env_creator(creator) if isinstance(creator, str) else creator
    return not (takes_keyword(loaded, "num_envs") or takes_keyword(loaded, "cfg"))


def _check_before_starting(arguments: argparse.Namespace, policies: list[str]) -> None:
    if not policies and not arguments.checkpoint:
        raise ValueError("There is nothing to evaluate. Pass --checkpoint PATH or --policy.")
    if not arguments.checkpoint and (arguments.task_from or arguments.trust):
        raise ValueError("--task-from and --trust are about a run. Pass its --checkpoint.")
    parse_workload(arguments.episodes, None, None, arguments.max_steps)
    for name in policies:
        module, _, attribute = name.rpartition(":")
        if name.lower() != "random" and not (module and attribute):
            raise ValueError(f"--policy {name!r} is neither module:callable nor random.")
        if policies.count(name) > 1:
            raise ValueError(f"--policy {name!r} is given twice. Name each policy once.")
    if arguments.out is not None:
        check_writable(arguments.out)
    if arguments.plot is not None:
        try:
            image_format(check_writable(arguments.plot))
        except ImportError as error:
            raise ValueError(str(error)) from error


def _check_fits_checkpoints(arguments: argparse.Namespace, files: list[Checkpoint]) -> None:
    if (arguments.array_type or "torch").strip().lower() != "torch":
        raise ValueError("A checkpoint's policy takes tensors. Leave --array-type out.")
    if arguments.obs_group and any(each.library != TORCHSCRIPT for each in files):
        raise ValueError("A checkpoint's config names its groups. Leave --obs-group out.")


def _import_policy(name: str) -> Any:
    if name.lower() == "random":
        return "random"
    module, _, attribute = name.rpartition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    try:
        policy: Any = importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise ValueError(
            f"Cannot import {module!r} for --policy {name}: {error}. Run the command in the "
            "folder that holds it."
        ) from error
    for part in attribute.split("."):
        if not hasattr(policy, part):
            raise ValueError(
                f"--policy {name}: there is no {part!r}.{suggestion(part, dir(policy))}"
            )
        policy = getattr(policy, part)
    if isinstance(policy, type) or not (callable(policy) or hasattr(policy, "predict")):
        raise ValueError(
            f"--policy {name} is {policy!r}. Name a function of the observations, a callable "
            "object or a Stable-Baselines3 model."
        )
    return policy


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ


def _show(console: Console, report: Report, arguments: argparse.Namespace) -> None:
    if not _is_first_rank():
        return
    if console.is_terminal:
        console.print(report)
    else:
        console.out(str(report), highlight=False)
    console.file.flush()
    if arguments.plot is not None and report.episodes:
        report.plot(place_for(report, arguments.plot))
