"""Whether a command runs Isaac Lab's task on stand-in assets, and saying so."""

import argparse
import os
import sys
from importlib.util import find_spec
from typing import Any

from gymvec_compat.tasks.stand_ins.cache import is_stand_in, stand_in_asset_root
from gymvec_compat.workflows.checkpoints.settings import entries

NOTICE = (
    "The robot is a stand-in: boxes with the real joint names, right for the task's logic and "
    "not for its dynamics."
)
STAND_INS_FLAG = "--stand-ins"
_VARIABLE = "ISAACSIM_ASSET_ROOT"


def add_asset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--real-assets", action="store_true", help="download robots: no stand-ins")


def has_asset_root() -> bool:
    return _VARIABLE in os.environ


def prefer_stand_ins(arguments: argparse.Namespace) -> None:
    """Isaac Lab reads its asset root as it is imported, so this comes before that."""
    if not (arguments.real_assets or has_asset_root()) and find_spec("isaaclab") is not None:
        os.environ[_VARIABLE] = str(stand_in_asset_root())


def require_stand_ins() -> None:
    """For commands that use the real assets unless they are told otherwise."""
    os.environ[_VARIABLE] = str(stand_in_asset_root())
    print(NOTICE, file=sys.stderr)


def has_stand_in_robot(make_vec: Any) -> bool:
    """Read from the config that will run, whoever chose the asset root."""
    cfg = make_vec.keywords.get("cfg")
    values = (value for _, value in entries(cfg.to_dict())) if hasattr(cfg, "to_dict") else ()
    return any(isinstance(each, str) and "/Robots" in each and is_stand_in(each) for each in values)
