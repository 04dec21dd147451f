"""Isaac Lab 2.3.2's own code, with the Omniverse modules faked: Isaac Sim cannot run in CI."""

import sys
from importlib.metadata import distribution

from tests_real.isaaclab2 import fake_omniverse

fake_omniverse.install()
# The wheel's top-level package only starts Isaac Sim, which would then put these on the path.
_source = distribution("isaaclab").locate_file("isaaclab/source")
sys.path[:0] = [
    str(_source / name)
    for name in ("isaaclab", "isaaclab_tasks", "isaaclab_assets", "isaaclab_contrib", "isaaclab_rl")
]
