"""What every trainer reads from: a Same-Step env, with flags that say when to bootstrap."""

from typing import Any

import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.conversion import wrap
from gymvec_compat.core.describe import describe

_TRAINERS_CHOICE = ("autoreset_mode", "array_type", "final_obs_format")


class Source:
    """``envs`` in Same-Step, converted only if it has to be.

    It gives tensors and a dense ``final_obs``. With ``numpy``, an env that gives NumPy arrays or
    the object format is used as it is too.
    """

    def __init__(self, envs: Any, options: dict[str, Any], numpy: bool = False) -> None:
        for name in options.keys() & {*_TRAINERS_CHOICE}:
            raise TypeError(
                f"{name}={options[name]!r} was given, but the trainer decides that. Leave it out."
            )
        envs = describe(envs).with_dict_info
        given = describe(envs).layers if isinstance(envs, VectorEnv) else ()
        if any(value is not None for value in options.values()) or not _is_ready(envs, numpy):
            envs = wrap(envs, **options)
            if not _is_ready(envs, numpy):
                envs = wrap(envs)  # What was passed in wrappers= may be any kind of env.
        self.envs: VectorEnv[Any, Any, Any] = envs
        self.num_envs: int = envs.num_envs
        self.device: torch.device = envs.output_device
        self.native = envs.native
        #: Where users expect attributes to be found, from the outside in.
        self.owners = (*describe(envs).layers, *given, self.native)
        self._finite_horizon = getattr(envs, "finite_horizon", False)

    def step(self, actions: Any) -> tuple[Tree, Any, Any, Any, Info]:
        """As the env's step, but a finite-horizon task's own time-outs are terminations."""
        if not self._finite_horizon:
            return self.envs.step(actions)
        obs, reward, terminated, truncated, info = self.envs.step(actions)
        cut_short = truncated & info.get("cut_short", False)
        return obs, reward, terminated | (truncated ^ cut_short), cut_short, info

    def owner_of(self, name: str) -> Any:
        """The outermost wrapper, or else the simulator's env, that has the attribute ``name``."""
        for owner in self.owners:
            if hasattr(owner, name):
                return owner
        raise AttributeError(f"Neither {self.envs} nor its simulator has the attribute {name!r}.")


def _is_ready(envs: Any, numpy: bool) -> bool:
    if not describe(envs).is_all_ours:
        return False
    if envs.autoreset_mode is not AutoresetMode.SAME_STEP:
        return False
    return numpy or (envs.array_type, envs.final_obs_format) == ("torch", "dense")
