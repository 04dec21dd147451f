"""Any batched torch env written in Isaac Lab's style."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import describe, has_isaac_methods
from gymvec_compat.core.options import Options
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaac_style.disabled import DisabledStyleSimulator
from gymvec_compat.simulators.isaac_style.same_step import SameStepStyleSimulator


def adapt(env: Any, options: Options) -> Simulator:
    if missing := [name for name in ("device", "reset", "step") if not hasattr(env, name)]:
        raise UnsupportedError(
            f"{type(env).__name__} lacks {' and '.join(missing)}. A batched torch env needs "
            "num_envs, device, its spaces, reset() and a five-value step()."
        )
    # The guess is safe: an env that does not reset as guessed is refused when a row first ends.
    guess = AutoresetMode.SAME_STEP if has_isaac_methods(env) else None
    mode = describe(env).native_mode(options.native_mode, guess)
    if mode is AutoresetMode.DISABLED:
        return DisabledStyleSimulator(env, honours_mask=options.native_reset == "mask")
    if mode is AutoresetMode.NEXT_STEP:
        raise UnsupportedError(
            f"{type(env).__name__} resets on the next step, which is supported only for a "
            "gymnasium.vector.VectorEnv. Derive it from that class."
        )
    if not has_isaac_methods(env):
        raise UnsupportedError(
            f"{type(env).__name__} resets inside step(), and its final observation is out of "
            "reach. Have step() call self._reset_idx(env_ids) and then self._get_observations()."
        )
    return SameStepStyleSimulator(env)
