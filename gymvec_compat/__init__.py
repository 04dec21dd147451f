"""Batched GPU simulators as correct Gymnasium vector environments."""

from gymvec_compat import trainers, wrappers
from gymvec_compat.conversion import wrap
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.profile import Profile
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import ApproximationWarning, UnsupportedError
from gymvec_compat.evaluation import Report, Scenario, SingleEnv, evaluate
from gymvec_compat.registration import make_vec, register

__all__ = [
    "ApproximationWarning",
    "ConvertedEnv",
    "Profile",
    "Report",
    "Scenario",
    "Simulator",
    "SingleEnv",
    "UnsupportedError",
    "evaluate",
    "make_vec",
    "register",
    "trainers",
    "wrap",
    "wrappers",
]
