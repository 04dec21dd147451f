"""Evaluate checkpoints or policies on the whole batch, and show or save the report."""

import argparse
import functools
import hashlib
import os
import random
import shlex
import shutil
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from rich.console import Console

from gymvec_compat.cli.assets import has_asset_root, has_stand_in_robot
from gymvec_compat.cli.task import (
    add_task_arguments,
    import_users_module,
    open_task,
    positive_integer,
)
from gymvec_compat.conversion import wrap
from gymvec_compat.core.options import suggestion, takes_keyword
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation import Report, Scenario, evaluate
from gymvec_compat.evaluation.batch import held_curriculum
from gymvec_compat.evaluation.display import printable
from gymvec_compat.evaluation.figure import image_format
from gymvec_compat.evaluation.files import check_writable, place_for
from gymvec_compat.evaluation.ranks import is_launched
from gymvec_compat.evaluation.scenarios import parse_workload
from gymvec_compat.evaluation.summaries import DEFAULT_SCENARIO
from gymvec_compat.registration.make import load_creator
from gymvec_compat.workflows.checkpoints import files, load_policy
from gymvec_compat.workflows.checkpoints.assets import names_stand_ins
from gymvec_compat.workflows.checkpoints.groups import group_by_seed, named_group
from gymvec_compat.workflows.checkpoints.own_task import STOCK, OwnTask
from gymvec_compat.wrappers import RecordEpisodes

_MOST_ENVS = 1024
_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s id [options]"  # After --checkpoint, the id would be one more path.
    add = parser.add_argument
    repeatable = functools.partial(add, action="append", default=[])
    paths = functools.partial(add, nargs="+", default=[], metavar="PATH")
    add("id", help="a task, as id or module:id")
    paths("--checkpoint", action="extend", help="files that train wrote, or exported policies")
    paths("--group", action="append", metavar=("NAME", "PATH"), help="one experiment's checkpoints")
    repeatable("--policy", help="module:callable from observations to actions, or random")
    add(
        "--rl_library",
        "--rl-library",
        type=files.library_name,
        choices=files.LIBRARIES,
        help="the trainer of a checkpoint whose folder does not name it",
    )
    add("--task-from", metavar="RUN", help=f"evaluate on one run's task, or on the {STOCK} task")
    repeatable("--trust", metavar="NAME", help="a class, expression or file of a run that may run")
    add("--episodes", type=positive_integer, default=100, help="for each policy (default: 100)")
    add("--out", metavar="FILE", help="save the report as JSON")
    add("--plot", metavar="FILE", help="save a plot, such as report.png")
    add("--record", metavar="ID", help="save the episodes as a Minari dataset, such as go2/ppo-v0")
    add("--max-steps", type=positive_integer, help="truncate episodes at this length")
    add("--seed", type=int, help="for every policy (default: 0 with checkpoints, or else random)")
    add("--episode-seed", type=int, metavar="S", help="episode r starts from seed S + r in any row")
    add("--success", metavar="KEY", help="the entry of info that tells success")
    add("--success-when", choices=("end", "any"), default="end", help="on which steps it counts")
    repeatable("--info", metavar="KEY", help="an entry of info to keep; repeatable")
    add("--obs-group", metavar="NAME", help="give the policy one group, such as policy")
    add("--array-type", help="what the policy gets: torch (the default) or numpy")
    add_task_arguments(parser, num_envs=None)


def run(arguments: argparse.Namespace) -> int:
    arguments.num_envs = arguments.num_envs or min(arguments.episodes, _MOST_ENVS)
    arguments.checkpoint += [path for _, *paths in arguments.group for path in paths]
    names = [name.strip() for name in arguments.policy]
    _check_before_starting(arguments, names)
    scenario = Scenario(DEFAULT_SCENARIO, arguments.episode_seed)
    checkpoints = _read_checkpoints(arguments)
    groups, notes = _groups(arguments, checkpoints)
    own = _own_task(arguments, checkpoints) if checkpoints else None
    # The report's command repeats the run only with a seed. Ranks would each draw another.
    if arguments.seed is None and (checkpoints or not is_launched()):
        arguments.seed = 0 if checkpoints else random.SystemRandom().randrange(2**31)
        arguments.argv += ["--seed", str(arguments.seed)]

    console = Console(file=sys.stdout)
    with open_task(arguments, own) as make_vec, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The evaluation was interrupted")  # The table says so.
        # A policy's module may import parts of Isaac Lab that need its runtime.
        policies = {name: _import_policy(name) for name in names}
        make = functools.partial(_make_envs, make_vec, arguments)
        envs = make(None) if own is None else own.build(make, make_vec.keywords.get("cfg"))
        with closing(envs):
            for name, checkpoint in checkpoints.items():
                policies[name] = load_policy(checkpoint, envs, make_vec.args[0], arguments.trust)
            notes = [*(own.notes if own else ()), *notes]
            for note in notes if _is_first_rank() else ():
                console.out(printable(note), highlight=False)
            provenance = {
                "command": shlex.join(["gymvec-compat", *arguments.argv]),
                "folder": os.getcwd(),
                "keywords": {"overrides": arguments.override},
                "changed_settings": own.changed_settings if own else {},
                "stand_in_robot": has_stand_in_robot(make_vec),
                "checkpoints": {name: _about(each) for name, each in checkpoints.items()},
                "notes": notes,
            }
            try:
                with _recorded(envs, arguments, list(policies), provenance["command"]) as recorded:
                    report = evaluate(
                        recorded,
                        policies,
                        scenarios=[scenario],
                        replicas=arguments.episodes,
                        max_steps=arguments.max_steps,
                        seed=arguments.seed,
                        success=arguments.success,
                        success_when=arguments.success_when,
                        info_keys=arguments.info,
                        out=arguments.out,
                        groups=groups,
                        provenance=provenance,
                    )
            except Exception as error:
                kept: Report | None = getattr(error, "report", None)
                if kept is None or not kept.episodes:
                    raise
                _show(console, kept, arguments)
                if kept.complete:  # The report could not be saved, or success never showed.
                    raise
                traceback.print_exc()
                return 1
            # Isaac Sim can end the process as it shuts down, so write first.
            _show(console, report, arguments)
    return 0 if report.complete else _INTERRUPTED


def _check_before_starting(arguments: argparse.Namespace, policies: list[str]) -> None:
    if not (policies or arguments.checkpoint or arguments.group):
        raise ValueError("There is nothing to evaluate. Pass --checkpoint PATH or --policy.")
    if not arguments.checkpoint and (arguments.task_from or arguments.trust):
        raise ValueError("--task-from and --trust are about a run. Pass its --checkpoint.")
    parse_workload(arguments.episodes, None, None, arguments.max_steps)
    parse_single_seed(arguments.seed)
    for name in policies:
        module, _, attribute = name.rpartition(":")
        if name.lower() != "random" and not (module and attribute):
            raise ValueError(f"--policy {name!r} is neither module:callable nor random.")
        if policies.count(name) > 1:
            raise ValueError(f"--policy {name!r} is given twice. Name each policy once.")
    if arguments.out is not None:
        check_writable(arguments.out)
    if arguments.plot is not None:
        image_format(check_writable(arguments.plot))
    if arguments.record is not None and is_launched():
        raise ValueError("--record writes one dataset from one process. Run without torchrun.")
    if arguments.record is not None and not (find_spec("minari") and find_spec("pyarrow")):
        raise ValueError("--record needs Minari. Run: pip install 'gymvec-compat[record]'")


def _read_checkpoints(arguments: argparse.Namespace) -> dict[str, files.Checkpoint]:
    library, trusted = arguments.rl_library, arguments.trust
    found = [files.read_checkpoint(path, library, trusted) for path in arguments.checkpoint]
    if found and (arguments.array_type or "torch").strip().lower() != "torch":
        raise ValueError("A checkpoint's policy takes tensors. Leave --array-type out.")
    if arguments.obs_group and any(each.library != files.TORCHSCRIPT for each in found):
        raise ValueError("A checkpoint's config names its groups. Leave --obs-group out.")
    return dict(zip(files.short_names(found), found, strict=True))


def _groups(
    arguments: argparse.Namespace, checkpoints: dict[str, files.Checkpoint]
) -> tuple[Any, list[str]]:
    if not arguments.group:
        return group_by_seed(checkpoints)
    by_path = dict(zip(arguments.checkpoint, checkpoints.items(), strict=True))
    named: dict[str, dict[str, files.Checkpoint]] = {}
    for name, *paths in arguments.group:
        if os.path.isfile(name):
            raise ValueError(f"--group {name} starts with a file. Pass --group NAME PATH PATH ...")
        named.setdefault(name.strip(), {}).update(by_path[path] for path in paths)
    return {name: named_group(name, members) for name, members in named.items()}, []


def _own_task(arguments: argparse.Namespace, checkpoints: dict[str, files.Checkpoint]) -> OwnTask:
    runs = [each.run for each in checkpoints.values()]
    is_rooted = has_asset_root() or arguments.stand_ins
    own = OwnTask(runs, arguments.task_from, arguments.override, arguments.trust, is_rooted)
    if not is_rooted and own.run is not None:
        arguments.stand_ins = names_stand_ins(own.run.env_cfg)
    return own


def _make_envs(make_vec: Any, arguments: argparse.Namespace, cfg: Any) -> Any:
    options = {"obs_group": arguments.obs_group, "array_type": arguments.array_type}
    spec = gym.spec(*make_vec.args)
    creator = spec.entry_point and load_creator(spec.entry_point)
    is_single = creator and not any(takes_keyword(creator, each) for each in ("num_envs", "cfg"))
    if is_single and not arguments.override:
        # Each row is an env of its own, and one without an episode would only be waited for.
        if arguments.num_envs > max(arguments.episodes, _MOST_ENVS):
            raise ValueError(
                f"--num-envs {arguments.num_envs} would make a copy of {spec.id} for each row, "
                f"to run {arguments.episodes} episodes. Pass at most that, or leave it out."
            )
        envs = gym.make_vec(spec.id, arguments.num_envs, vectorization_mode="sync")
        return wrap(envs, output_device=arguments.device, **options)
    options |= {} if cfg is None else {"cfg": cfg}
    try:
        envs = make_vec(seed=arguments.seed, **options)
    except UnsupportedError:
        # Any mode will do, and some tasks allow only this one.
        envs = make_vec(seed=arguments.seed, autoreset_mode="NextStep", **options)
    # For the env's whole life, since loading each checkpoint resets it too.
    held_curriculum(envs).apply()
    return envs


def _import_policy(name: str) -> Any:
    if name.lower() == "random":
        return "random"
    module, _, attribute = name.rpartition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    policy = import_users_module(module, f"--policy {name}")
    for part in attribute.split("."):
        if not hasattr(policy, part):
            hint = suggestion(part, dir(policy))
            raise ValueError(f"--policy {name}: there is no {part!r}.{hint}")
        policy = getattr(policy, part)
    if isinstance(policy, type) or not (callable(policy) or hasattr(policy, "predict")):
        raise ValueError(
            f"--policy {name} is {policy!r}. Name a function of the observations, a callable "
            "object or a Stable-Baselines3 model."
        )
    return policy


def _about(checkpoint: files.Checkpoint) -> dict[str, Any]:
    return {
        "path": checkpoint.path.resolve(),
        "sha256": hashlib.sha256(checkpoint.path.read_bytes()).hexdigest(),
        "library": checkpoint.library,
        "seed": checkpoint.run.seed,
        "run": checkpoint.run.manifest,
    }


@contextmanager
def _recorded(
    envs: Any, arguments: argparse.Namespace, policies: list[str], command: Any
) -> Iterator[Any]:
    if arguments.record is None:
        yield envs
        return
    about = {"policies": policies, "episodes_per_policy": arguments.episodes, "command": command}
    recorder = RecordEpisodes(envs, arguments.record.strip(), metadata=about)
    try:
        yield recorder
    finally:
        if recorder.episode_count:
            print(f"Recorded {recorder.episode_count} episodes in {recorder.path}.")
        else:  # Or the next try would be refused for an empty dataset.
            shutil.rmtree(recorder.path / "data", ignore_errors=True)


def _is_first_rank() -> bool:
    return not is_launched() or os.environ["RANK"] == "0"


def _show(console: Console, report: Report, arguments: argparse.Namespace) -> None:
    if not _is_first_rank():
        return
    if console.is_terminal:
        console.print(report)
    else:
        console.out(str(report), highlight=False)
    console.file.flush()
    if arguments.plot is not None and report.episodes:
        report.plot(place_for(arguments.plot, report.complete))
