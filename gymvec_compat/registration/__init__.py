"""Serving tasks through ``gymnasium.make_vec``."""

from gymvec_compat.registration.registry import register

__all__ = ["register"]
