"""The command line. Each command is a module with ``add_arguments`` and ``run``."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType

import gymnasium as gym

from gymvec_compat.cli import check, demo, evaluate, list_tasks, workflow
from gymvec_compat.evaluation.display import printable

_COMMANDS: dict[str, ModuleType] = {
    "evaluate": evaluate,
    "list": list_tasks,
    "demo": demo,
    "check": check,
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        if argv and argv[0] in workflow.SUMMARIES:
            # Any other exception is from a task or a trainer, and keeps its traceback.
            refusals: tuple[type[Exception], ...] = (gym.error.Error, ModuleNotFoundError)
            return workflow.run(argv[0], argv[1:])
        refusals = (gym.error.Error, ValueError, OSError, ModuleNotFoundError)
        arguments = _parser().parse_args(argv, argparse.Namespace(argv=list(argv)))
        return int(_COMMANDS[arguments.command].run(arguments))
    except refusals as error:
        # A message may quote a run's files.
        lines = map(printable, f"gymvec-compat: {error}".split("\n"))
        print(*lines, sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _version() -> str:
    try:
        return version("gymvec-compat")
    except PackageNotFoundError:
        return "(not installed, so its version is unknown)"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gymvec-compat", description="Batched simulators as correct Gymnasium vector envs."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in workflow.SUMMARIES.items():
        commands.add_parser(name, help=summary)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser
