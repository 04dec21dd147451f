"""Batched GPU simulators as correct Gymnasium vector environments."""

from gymvec_compat.conversion import wrap
from gymvec_compat.errors import ApproximationWarning, UnsupportedError
from gymvec_compat.registration import register

__all__ = ["ApproximationWarning", "UnsupportedError", "register", "wrap"]
