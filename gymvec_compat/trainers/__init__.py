"""Each trainer's own env type, with true final observations and no filler steps.

Every ``to_x(envs, **options)`` takes a ``VectorEnv`` in any mode and array type, with any wrappers,
or a bare simulator env. ``options`` are those of :func:`gymvec_compat.wrap`, such as
``action_bounds``. Closing the result closes ``envs``. A trainer is imported when it is first used.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymvec_compat.trainers.rl_games import RlGamesEnv
    from gymvec_compat.trainers.rsl_rl import RslRlEnv
    from gymvec_compat.trainers.sb3 import Sb3Env
    from gymvec_compat.trainers.skrl import SkrlEnv
    from gymvec_compat.trainers.torchrl import TorchRlEnv

__all__ = ["to_rl_games", "to_rsl_rl", "to_sb3", "to_skrl", "to_torchrl"]

_MODULES = ("rl_games", "rsl_rl", "sb3", "skrl", "torchrl")


def to_sb3(envs: Any, *, all_info: bool = False, **options: Any) -> "Sb3Env":
    """A Stable-Baselines3 ``VecEnv`` that shows the ``policy`` group.

    With ``all_info``, running rows get their info entries too, at the cost of a loop over them.
    """
    from gymvec_compat.trainers.sb3 import Sb3Env

    return Sb3Env(envs, all_info=all_info, **options)


def to_skrl(envs: Any, **options: Any) -> "SkrlEnv":
    """A skrl env wrapper. Pass the agent to ``trainers.skrl.use_final_obs`` as well."""
    from gymvec_compat.trainers.skrl import SkrlEnv

    return SkrlEnv(envs, **options)


def to_torchrl(envs: Any, **options: Any) -> "TorchRlEnv":
    """A batched TorchRL ``EnvBase``, with one key for each observation group."""
    from gymvec_compat.trainers.torchrl import TorchRlEnv

    return TorchRlEnv(envs, **options)


def to_rsl_rl(envs: Any, **options: Any) -> "RslRlEnv":
    """An RSL-RL ``VecEnv``, already reset. Train it with ``trainers.rsl_rl.FinalObsPPO``."""
    from gymvec_compat.trainers.rsl_rl import RslRlEnv

    return RslRlEnv(envs, **options)


def to_rl_games(
    envs: Any, *, clip_observations: float | None = None, **options: Any
) -> "RlGamesEnv":
    """An rl_games ``IVecEnv``. Pass the runner to ``trainers.rl_games.use_final_obs`` as well.

    ``clip_observations`` is the limit of that name in Isaac Lab's configs for rl_games.
    """
    from gymvec_compat.trainers.rl_games import RlGamesEnv

    return RlGamesEnv(envs, clip_observations=clip_observations, **options)


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
