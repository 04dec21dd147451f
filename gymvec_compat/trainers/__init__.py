"""Each trainer's own env type, with true final observations and no filler steps.

Every ``to_x(envs, **options)`` takes a ``VectorEnv`` in any mode and array type, with any wrappers,
or a bare simulator env. ``options`` are those of :func:`gymvec_compat.wrap`, such as
``action_bounds``. Closing the result closes ``envs``. A trainer is imported when it is first used.

The trainers' stock learners need no further line: see ``learner_hooks``.

Only TorchRL resets some rows alone. The other adapters convert with ``masked_resets=False``, unless
they are given ``wrappers``. Pass that option too if you make their env yourself.
"""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gymvec_compat.trainers import skrl_wrap_env

if TYPE_CHECKING:
    from gymvec_compat.trainers.rl_games import RlGamesEnv
    from gymvec_compat.trainers.rsl_rl import RslRlEnv
    from gymvec_compat.trainers.sb3 import Sb3Env
    from gymvec_compat.trainers.skrl import SkrlEnv
    from gymvec_compat.trainers.torchrl import TorchRlEnv

__all__ = ["to_rl_games", "to_rsl_rl", "to_sb3", "to_skrl", "to_torchrl"]

_MODULES = ("rl_games", "rsl_rl", "sb3", "skrl", "torchrl")

skrl_wrap_env.install()


def to_sb3(envs: Any, *, all_info: bool = False, monitor: bool = True, **options: Any) -> "Sb3Env":
    """A Stable-Baselines3 ``VecEnv`` that shows the ``policy`` group.

    With ``all_info``, running rows get their numeric info entries too, at the cost of a loop over
    them. With ``monitor=False``, episodes are never counted here: SB3 logs just those that the env
    reports in ``info["episode"]``.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> from stable_baselines3 import PPO
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, masked_resets=False)
        >>> model = PPO("MlpPolicy", to_sb3(envs, action_bounds=(-1.0, 1.0)), n_steps=16)
        >>> model.learn(64).num_timesteps
        64
    """
    from gymvec_compat.trainers.sb3 import Sb3Env

    return Sb3Env(envs, all_info=all_info, monitor=monitor, **options)


def to_skrl(envs: Any, **options: Any) -> "SkrlEnv":
    """A skrl env wrapper. skrl's own ``wrap_env`` gives the same for a converted env.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, masked_resets=False)
        >>> env = to_skrl(envs)
        >>> observations, info = env.reset()
        >>> observations, rewards, terminated, truncated, info = env.step(observations[:, 2:3])
        >>> observations.shape, rewards.shape
        (torch.Size([4, 4]), torch.Size([4, 1]))
    """
    from gymvec_compat.trainers.skrl import SkrlEnv

    return SkrlEnv(envs, **options)


def to_torchrl(envs: Any, *, info_keys: Iterable[str] = (), **options: Any) -> "TorchRlEnv":
    """A batched TorchRL ``EnvBase``, with one key for each observation group.

    On an env made with ``masked_resets=False``, a reset of some running rows is refused.

    Each of ``info_keys`` becomes a key of the rollout. Under ``"next"``, an ended row has the value
    of its last step. To learn the entries' specs, this resets the env and may step it once, unless
    ``info_keys`` is a dict from each key to one row's space.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, max_episode_steps=2)
        >>> rollout = to_torchrl(envs).rollout(3, break_when_any_done=False)
        >>> rollout["next", "truncated"][0].flatten().tolist()
        [False, True, False]
    """
    from gymvec_compat.trainers.torchrl import TorchRlEnv

    return TorchRlEnv(envs, info_keys=info_keys, **options)


def to_rsl_rl(envs: Any, **options: Any) -> "RslRlEnv":
    """An RSL-RL ``VecEnv``, already reset.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, masked_resets=False)
        >>> env = to_rsl_rl(envs)
        >>> obs, rewards, dones, extras = env.step(env.get_observations()["policy"][:, 2:3])
        >>> obs["policy"].shape, extras["time_outs"].tolist()
        (torch.Size([4, 4]), [False, False, False, False])
    """
    from gymvec_compat.trainers.rsl_rl import RslRlEnv

    return RslRlEnv(envs, **options)


def to_rl_games(
    envs: Any, *, clip_observations: float | None = None, **options: Any
) -> "RlGamesEnv":
    """An rl_games ``IVecEnv``.

    ``clip_observations`` is the limit of that name in Isaac Lab's configs for rl_games.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, masked_resets=False)
        >>> env = to_rl_games(envs, clip_observations=5.0)
        >>> env.register()  # for configs whose env_name is "rlgpu"
        >>> env.reset()["obs"].shape
        torch.Size([4, 4])
    """
    from gymvec_compat.trainers.rl_games import RlGamesEnv

    return RlGamesEnv(envs, clip_observations=clip_observations, **options)


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
