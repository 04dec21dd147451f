"""Serving tasks through ``gymnasium.make_vec``."""

from gymvec_compat.registration.registry import make_vec, register

__all__ = ["make_vec", "register"]
