"""One adapter for each kind of simulator. Only this package touches their private parts."""

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.simulators.brax import BraxSimulator

__all__ = ["BraxSimulator", "ResetPlan", "Rows", "Simulator", "Step"]
