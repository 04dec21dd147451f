"""Suites on real simulators and trainers. A missing package fails them; it never skips."""

import os

import pytest

from gymvec_compat.tasks import ISAAC_ASSET_ROOT

# Isaac Lab reads this when it is imported.
os.environ["ISAACSIM_ASSET_ROOT"] = str(ISAAC_ASSET_ROOT)

pytest.register_assert_rewrite("tests_real.isaaclab.exactness")
