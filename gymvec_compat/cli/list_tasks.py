"""List the ids that can be made here, with their simulator."""

import argparse
import sys
from contextlib import redirect_stdout

import gymnasium as gym

from gymvec_compat.core.options import suggestion
from gymvec_compat.registration import register
from gymvec_compat.registration.catalogs import catalog_of
from gymvec_compat.simulators import isaaclab


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", default="", help="keep the lines with this, in any case")


def run(arguments: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # Simulators print as they are imported.
        simulators = {task_id: _simulator(task_id) for task_id in sorted(register())}
    text = arguments.text.strip().lower()
    found = {key: name for key, name in simulators.items() if text in f"{key} {name}".lower()}
    if not found:
        hint = suggestion(text, {*simulators, *simulators.values()})
        print(f"gymvec-compat: no task matches {arguments.text!r}.{hint}", file=sys.stderr)
        return 1
    width = max(map(len, found))
    print("\n".join(f"{key:{width}}  {name}" for key, name in found.items()))
    return 0


def _simulator(task_id: str) -> str:
    spec = gym.spec(task_id)
    if catalog := catalog_of(spec):
        return catalog.package
    return "isaaclab" if isaaclab.is_task(spec) else "built-in"
