"""mjlab's ``ManagerBasedRlEnv``."""

from typing import Any

from gymvec_compat.core.options import Options
from gymvec_compat.core.profile import Profile
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.simulators.mjlab.task import LAYOUT, MjlabTask
from gymvec_compat.simulators.reset_point.simulator import ResetPointSimulator

__all__ = ["LAYOUT", "adapt"]


def adapt(env: Any, user_profile: Profile, options: Options) -> Simulator:
    return ResetPointSimulator(MjlabTask(env, user_profile))
