"""mjlab's ``ManagerBasedRlEnv``."""

from gymvec_compat.simulators.mjlab.simulator import MjlabSimulator

__all__ = ["MjlabSimulator"]
