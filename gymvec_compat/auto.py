"""Importing this calls ``register()``: ``gym.make_vec("gymvec_compat.auto:Isaac-Cartpole")``."""

import traceback

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.registration import register


def _refuse_isaac_labs_train() -> None:
    """It calls ``gym.make``, where the prefix would seem to work and change nothing."""
    for frame, _line in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("isaaclab_rl.entrypoints.backends.train"):
            module, _, task = getattr(frame.f_locals.get("args_cli"), "task", "").rpartition(":")
            if module == __name__:
                raise UnsupportedError(
                    f"`isaaclab train` would ignore {__name__}, and learn without final "
                    f"observations. Run `gymvec-compat train --task {task}`, with the same "
                    "other arguments."
                )


_refuse_isaac_labs_train()
register()
