"""``train`` and ``play``, which hand their arguments to the simulator's own command."""

import importlib
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from gymvec_compat.cli.assets import STAND_INS_FLAG, require_stand_ins

SUMMARIES = {
    "train": "Isaac Lab's or mjlab's train, with its arguments, learning from final observations.",
    "play": "Isaac Lab's or mjlab's play, with its arguments.",
}


def run(action: str, argv: Sequence[str]) -> int:
    if STAND_INS_FLAG in argv:
        require_stand_ins()
    if {"-h", "--help"} & {*argv}:
        print(f"{SUMMARIES[action]} {STAND_INS_FLAG} runs Isaac Lab with no download.\n")
        sys.stdout.flush()
    argv = [each for each in argv if each != STAND_INS_FLAG]
    workflow = importlib.import_module(f"gymvec_compat.workflows.{_simulator(argv)}")
    return int(workflow.run(action, argv))


def _simulator(argv: Sequence[str]) -> str:
    """mjlab's commands start with the task, and Isaac Lab's with an option or an override."""
    if find_spec("mjlab") is None:
        return "isaaclab"
    starts_with_task = bool(argv) and not argv[0].startswith("-") and "=" not in argv[0]
    return "mjlab" if starts_with_task or find_spec("isaaclab") is None else "isaaclab"
