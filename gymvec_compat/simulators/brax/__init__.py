"""Functional JAX envs: MuJoCo Playground's and Brax's."""

from gymvec_compat.simulators.brax.simulator import BraxSimulator, is_functional

__all__ = ["BraxSimulator", "is_functional"]
