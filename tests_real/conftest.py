"""Suites on real simulators and trainers. A missing package fails them; it never skips."""

import gc
import os

import pytest

from gymvec_compat.tasks.stand_ins import stand_in_asset_root

# Isaac Lab reads this when it is imported.
os.environ["ISAACSIM_ASSET_ROOT"] = str(stand_in_asset_root())

pytest.register_assert_rewrite("tests_real.isaaclab.exactness")


@pytest.fixture(scope="module", autouse=True)
def _freeze_imports():
    """Simulators collect garbage for each env, which takes a second if it scans all imports."""
    gc.collect()
    gc.freeze()
