"""The command line. Each command is a module with ``add_arguments`` and ``run``."""

import argparse
import sys
from collections.abc import Sequence
from types import ModuleType

import gymnasium as gym

from gymvec_compat.cli import check, demo, evaluate

_COMMANDS: dict[str, ModuleType] = {"demo": demo, "check": check, "evaluate": evaluate}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gymvec-compat", description="Batched simulators as correct Gymnasium vector envs."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
    except (gym.error.Error, ValueError, OSError) as error:
        print(f"gymvec-compat: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
