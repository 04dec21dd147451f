"""Importing this calls ``register()``: ``gym.make_vec("gymvec_compat.auto:Isaac-Cartpole")``."""

from gymvec_compat.registration import register

register()
