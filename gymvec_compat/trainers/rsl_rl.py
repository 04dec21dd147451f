"""RSL-RL."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.trainers.common import (
    Source,
    TaskAccess,
    check_actions,
    for_networks,
    needs_extra,
)
from gymvec_compat.trainers.endings import (
    DivergenceGuard,
    bootstrap_values,
    last_step_entries,
    task_log,
)
from gymvec_compat.trainers.learner_hooks import SHOWN, check_unchanged, hook_method, no_final_obs

with needs_extra("rsl-rl"):
    from rsl_rl.algorithms import PPO
    from rsl_rl.env import VecEnv
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

__all__ = ["FinalObsPPO", "RslRlEnv", "use_final_obs"]

R = TypeVar("R")


class RslRlEnv(TaskAccess, VecEnv):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_rsl_rl` returns.

    The groups of a Dict observation keep their names. Any other is the group ``policy``.
    """

    def __init__(self, envs: Any, **options: Any) -> None:
        self._source = source = Source(envs, options)
        self.action_space = source.envs.action_space
        check_actions(source.envs.single_action_space, "RSL-RL", spaces.Box)
        self._action_shape = self.action_space.shape or ()
        space = source.envs.single_observation_space
        self._has_groups = isinstance(space, spaces.Dict)
        self._fits_as_it_is = isinstance(space, spaces.Dict) and all(
            group.dtype == np.float32 for group in space.values()
        )
        self.num_envs, self.device = source.num_envs, source.device
        self._batch_size = torch.Size([self.num_envs])
        self.num_actions = math.prod(self._action_shape[1:])
        self.cfg = getattr(source.envs, "cfg", {})
        #: The simulator's own env, where RND and symmetry functions expect it.
        self.unwrapped = source.native
        self._guard = DivergenceGuard()
        self.reset()  # The runners never do.

    @property
    def max_episode_length(self) -> int:
        return int(self._of_task("max_episode_length"))

    @property
    def episode_length_buf(self) -> Any:
        return self._of_task("episode_length_buf")

    @episode_length_buf.setter
    def episode_length_buf(self, value: Any) -> None:
        self._of_task("episode_length_buf")
        self._source.envs.episode_length_buf = value  # type: ignore[attr-defined]

    def get_observations(self) -> Any:
        return self._obs

    def reset(self, seed: int | None = None) -> tuple[Any, Info]:
        obs, info = self._source.envs.reset(seed=seed)
        self._guard.see(groups := self._groups(obs))
        self._obs = TensorDict(groups, self._batch_size)
        return self._obs, info

    def step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor, torch.Tensor, Info]:
        if len(self._action_shape) != 2 and actions.shape == (self.num_envs, self.num_actions):
            actions = actions.reshape(self._action_shape)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        self._guard.see(groups := self._groups(obs))
        # The shapes are the space's, and checking them again would cost more than all else here.
        self._obs = info["time_outs_obs"] = TensorDict._new_unsafe(groups, self._batch_size)
        info[SHOWN] = groups
        if "final_obs" in info:
            # PPO's critic judges final_obs. Off-policy learners store time_outs_obs unseen.
            info["final_obs"], ids = self._groups(info["final_obs"]), self._source.ended_ids(info)
            sound, diverged = self._guard.replace(info["final_obs"], groups, ids, in_place=False)
            info |= last_step_entries(info, diverged)
            info["time_outs_obs"] = TensorDict._new_unsafe(sound, self._batch_size)
            dones = info["_final_obs"]
            info["time_outs"] = dones ^ terminated
        else:
            dones, info["time_outs"] = terminated, truncated
        if "_episode" in info:
            # RSL-RL would average these over all rows.
            del info["episode"], info["_episode"]
        elif "episode" in info:
            info["episode"] = task_log(info)  # It reads "log" only where this is missing.
        return self._obs, reward.float(), dones.long(), info

    def close(self) -> None:
        self._source.envs.close()

    def _groups(self, obs: Tree) -> Tree:
        if self._fits_as_it_is:
            return obs
        return for_networks(obs if self._has_groups else {"policy": obs})

    def _of_task(self, name: str) -> Any:
        if not hasattr(self._source.envs, name):
            raise AttributeError(
                f"This task has no {name}, so RSL-RL cannot stagger its episodes. Pass "
                "init_at_random_ep_len=False to learn(), or give the task that attribute."
            )
        return getattr(self._source.envs, name)


def _process_env_step(method: Callable[..., Any], ppo: Any, *args: Any, **kwargs: Any) -> Any:
    """PPO would bootstrap from the observation before a time-out, so it is told of none."""
    extras = _our_extras(*args, *kwargs.values())
    if extras is None:
        return method(ppo, *args, **kwargs)
    shown, obs = extras[SHOWN], args[0] if args else kwargs["obs"]
    names = [name for name in shown if isinstance(shown[name], torch.Tensor)]
    check_unchanged([obs.get(name) for name in names], [shown[name] for name in names], "to_rsl_rl")
    quiet, bonus, can_wait = extras | {SHOWN: None}, None, _values_can_wait(ppo, method)
    if can_wait and ppo.storage.step == 0:
        ppo._ended_steps = []
    if "final_obs" in extras and "time_outs" in extras:
        time_outs, final = extras["time_outs"].to(ppo.device).bool(), extras["final_obs"]
        quiet["time_outs"] = torch.zeros_like(time_outs)
        if can_wait:
            groups = {name: final[name].to(ppo.device, copy=True) for name in ppo.critic.obs_groups}
            ppo._ended_steps.append((ppo.storage.step, time_outs.clone(), groups))
        else:
            values = _value_of(ppo, TensorDict(final, obs.batch_size))
            bonus = ppo.gamma * bootstrap_values(values, time_outs, ppo.transition.values)
    # RSL-RL 6 returns the rewards for its log, so the bonus goes to the stored ones alone.
    logged = _call_with(quiet, extras, method, ppo, *args, **kwargs)
    if bonus is not None:
        ppo.storage.rewards[ppo.storage.step - 1, :, 0] += bonus
    if can_wait and ppo.storage.step == len(ppo.storage.rewards) and ppo._ended_steps:
        _bootstrap_rollout(ppo, *zip(*ppo._ended_steps, strict=True))
        ppo._ended_steps = []
    return logged


def _values_can_wait(ppo: Any, method: Any) -> bool:
    """Whether the critic stays one function through a rollout, and nothing reads its rewards.

    That is known only of RSL-RL's own PPO and MLP. Some versions update normalisers in each step.
    """
    critic = getattr(ppo, "critic", None)
    return (
        type(ppo) in (PPO, FinalObsPPO)
        and type(critic).__module__ == "rsl_rl.models.mlp_model"
        and not (ppo.critic.obs_normalization and "update_normalization" in _names_in(method))
    )


@torch.no_grad()
def _bootstrap_rollout(ppo: Any, steps: Any, masks: Any, observations: Any) -> None:
    """One pass of the critic over all time-outs, for one wait to find them."""
    time_outs = torch.stack(masks)
    index, rows = time_outs.nonzero(as_tuple=True)
    if len(rows):
        final = tree_map(lambda *each: torch.stack(each)[index, rows], *observations)
        values = _value_of(ppo, TensorDict(final, rows.shape))
        bonus = ppo.gamma * bootstrap_values(values, time_outs[index, rows], ppo.storage.values)
        ppo.storage.rewards[index.new_tensor(steps)[index], rows, 0] += bonus


def _names_in(method: Any) -> set[str]:
    """The names that its code uses."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return set(code.co_names if code else ())


def _stores_the_step(method: Any) -> bool:
    """A method that leaves the storing to its parent's may want the true ``time_outs``."""
    return not {"super", "process_env_step"} <= _names_in(method)


@torch.no_grad()
def _value_of(ppo: Any, obs: Any) -> Any:
    """A recurrent critic sees ``obs`` after the episode's history, and then forgets it."""
    obs = obs.to(ppo.device)
    if hasattr(ppo, "critic"):
        hidden_state = ppo.critic.get_hidden_state()
        values = ppo.critic(obs)
        ppo.critic.reset(hidden_state=hidden_state)
    elif ppo.policy.is_recurrent:  # Before RSL-RL 4, one module holds actor and critic.
        _, hidden_state = ppo.policy.get_hidden_states()
        values = ppo.policy.evaluate(obs)
        ppo.policy.memory_c.reset(None, hidden_state)
    else:
        values = ppo.policy.evaluate(obs)
    return values.squeeze(1)


def _learn(method: Callable[..., Any], runner: Any, *args: Any, **kwargs: Any) -> Any:
    """Where another algorithm than PPO bootstraps is unknown, so see what it reads."""
    if not isinstance(getattr(runner, "env", None), RslRlEnv) or isinstance(runner.alg, PPO):
        return method(runner, *args, **kwargs)
    process = runner.alg.process_env_step

    def process_and_check(*args: Any, **kwargs: Any) -> Any:
        if (extras := _our_extras(*args, *kwargs.values())) is None:
            return process(*args, **kwargs)
        result = _call_with(noted := _NotingReads(extras), extras, process, *args, **kwargs)
        misses_final_obs = noted.read & {"time_outs", "time_outs_obs", "final_obs"} == {"time_outs"}
        if misses_final_obs and extras["time_outs"].any():
            raise UnsupportedError(
                f"{type(runner.alg).__name__}.process_env_step reads extras['time_outs'], but not "
                "the final observation. Bootstrap from extras['time_outs_obs'] there, or derive "
                "the class from rsl_rl.algorithms.PPO."
            )
        return result

    with Hooks([(runner.alg, "process_env_step", process_and_check)]):
        return method(runner, *args, **kwargs)


class _NotingReads(dict[str, Any]):
    def __init__(self, extras: Info) -> None:
        super().__init__(extras)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def _our_extras(*arguments: Any) -> Info | None:
    """Subclasses have other signatures, so the extras are found by their content."""
    dicts = (each for each in arguments if isinstance(each, dict))
    return next((each for each in dicts if each.get(SHOWN) is not None), None)


def _call_with(new: Any, old: Any, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``method`` with ``new`` in place of the argument ``old``."""
    keywords = {name: new if each is old else each for name, each in kwargs.items()}
    return method(*(new if each is old else each for each in args), **keywords)


hook_method(PPO, "process_env_step", _process_env_step, _stores_the_step)
hook_method(OnPolicyRunner, "learn", _learn)


class FinalObsPPO(PPO):  # type: ignore[misc]
    """RSL-RL's PPO, but it refuses an env that gives no final observations.

    On :func:`~gymvec_compat.trainers.to_rsl_rl`, it is the same as ``PPO``. Choose it with
    ``algorithm.class_name = "gymvec_compat.trainers.rsl_rl:FinalObsPPO"``.

    Example:
        >>> issubclass(FinalObsPPO, PPO)
        True
    """

    def process_env_step(
        self, obs: Any, rewards: Any, dones: Any, extras: Info, *args: Any, **kwargs: Any
    ) -> Any:
        if SHOWN not in extras and "time_outs" in extras and extras["time_outs"].any():
            raise no_final_obs("to_rsl_rl")
        return super().process_env_step(obs, rewards, dones, extras, *args, **kwargs)


def use_final_obs(runner: R) -> R:
    """Make the PPO of ``runner`` a :class:`FinalObsPPO`, whatever its subclass. Returns ``runner``.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> from rsl_rl.runners import OnPolicyRunner
        >>> env = gymvec_compat.trainers.to_rsl_rl(gym.make_vec("GymvecCompat/Cartpole-v0", 4))
        >>> model, gaussian = {"class_name": "MLPModel"}, {"class_name": "GaussianDistribution"}
        >>> cfg = {"algorithm": {"class_name": "PPO"}, "obs_groups": {}, "num_steps_per_env": 8}
        >>> cfg |= {"actor": model | {"distribution_cfg": gaussian}, "critic": model}
        >>> runner = use_final_obs(OnPolicyRunner(env, cfg))  # doctest: +ELLIPSIS
        -...
        >>> isinstance(runner.alg, FinalObsPPO)
        True
    """
    algorithm = getattr(runner, "alg", None)
    if not isinstance(algorithm, PPO):
        raise TypeError(
            f"use_final_obs needs a runner whose alg is RSL-RL's PPO, not "
            f"{type(algorithm or runner).__name__}. Pass an OnPolicyRunner."
        )
    if (own := type(algorithm)) is PPO:
        algorithm.__class__ = FinalObsPPO
    elif not issubclass(own, FinalObsPPO):
        algorithm.__class__ = type(own.__name__, (FinalObsPPO, own), {})
    return runner
