"""The adapter: what the env's own wrappers say, and the protocol on top of a batch."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import fit_space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import parse_count
from gymvec_compat.core.reset_arguments import Seed, check_seed_limit, refuse_options
from gymvec_compat.core.simulator import Simulator, Transition
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import derives_from

_ENVS = (("brax", "Env"), ("mujoco_playground", "MjxEnv"))
_AUTORESETS = (("brax", "AutoResetWrapper"), ("mujoco_playground", "BraxAutoResetWrapper"))
_VMAPS = (
    ("brax", "VmapWrapper"),
    ("brax", "DomainRandomizationVmapWrapper"),
    ("mujoco_playground", "BraxDomainRandomizationVmapWrapper"),
)
#: Playground's names for the groups that trainers know as policy and critic.
_GROUPS = {"state": "policy", "privileged_state": "critic"}


def is_functional(env: Any) -> bool:
    return _is_one_of(env, _ENVS)


class BraxSimulator(Simulator):
    """An env of MuJoCo Playground or Brax, bare or in its training wrappers, for ``wrap``.

    Args:
        env: Its autoreset wrapper is left out. The others run.
        num_envs: Needed unless a ``VmapWrapper`` or a domain randomisation says it.
        episode_length: The time limit, unless the env has an ``EpisodeWrapper``. By default, that
            of a Playground task's config, which also gives ``action_repeat``.

    Example:
        >>> from brax import envs  # doctest: +SKIP
        >>> gymvec_compat.wrap(BraxSimulator(envs.get_environment("ant"), 64))  # doctest: +SKIP
    """

    seeds_each_row = steps_ended_rows = True

    def __init__(
        self, env: Any, num_envs: int | None = None, episode_length: int | None = None
    ) -> None:
        super().__init__(env)
        layers = _without_autoreset(env)
        from gymvec_compat.simulators.brax.batch import Batch

        vmap = next((each for each in layers if _is_one_of(each, _VMAPS)), None)
        self.num_envs = _batch_size(env, vmap, num_envs)
        self.cfg = getattr(layers[-1], "_config", None)
        episodes = next((e for e in layers if _is_one_of(e, [("brax", "EpisodeWrapper")])), None)
        if episode_length is not None and episodes is not None:
            raise ValueError("The env has an EpisodeWrapper already. Leave episode_length out.")
        settings = self.cfg if episodes is None else episodes
        repeat = int(getattr(settings, "action_repeat", 1))
        limit = getattr(settings, "episode_length", None)
        if episode_length is not None:
            limit = parse_count("episode_length", episode_length, 2**31 - 1)  # JAX counts in int32.
        if limit is not None:
            self.max_episode_length = -(-int(limit) // repeat)
        if hasattr(layers[-1], "dt"):
            self.step_dt = float(layers[-1].dt) * repeat

        added_limit = limit if episodes is None else None
        self._batch = Batch(layers, self.num_envs, vmap is not None, added_limit, repeat)
        self.device = self._batch.device
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int32, device=self.device)
        self.single_observation_space = fit_space(None, _named(self._batch.sample_observation()))
        self.single_action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)

    @property
    def state(self) -> Any:
        """The batch's JAX state, with the task's ``info``."""
        return self._batch.state

    def find_task(self) -> Any:
        return self

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        refuse_options(type(self.native).__name__, options)
        check_seed_limit("JAX", seed, 2**32)

    def reset(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Info]:
        self.episode_length_buf.zero_()
        obs, metrics = self._batch.reset(seed)
        return _named(obs), metrics

    def reset_rows(
        self, ids: torch.Tensor, options: dict[str, Any], seed: Any = None
    ) -> tuple[Tree, Info]:
        self.episode_length_buf.index_fill_(0, ids, 0)
        obs, metrics = self._batch.reset_rows(Rows.of(ids, self.num_envs).mask, seed)
        return _named(obs), metrics

    def step(self, actions: Tree) -> Transition:
        result = self._batch.step(actions, self.episode_length_buf)
        obs, reward, terminated, truncated, metrics = result
        self.episode_length_buf += 1
        return _named(obs), reward, terminated, truncated, metrics

    def render(self) -> Any:
        raise UnsupportedError(
            f"{type(self.native).__name__} draws trajectories, not a running batch. Keep "
            "envs.get_attr('state')[0] after each step, and pass one row of those to its render()."
        )


def _is_one_of(env: Any, classes: Any) -> bool:
    return any(derives_from(type(env), *each) for each in classes)


def _without_autoreset(env: Any) -> list[Any]:
    if not is_functional(env):
        raise TypeError(f"{env!r} is not an env of Brax or MuJoCo Playground. Pass it to wrap().")
    layers = [env]
    while is_functional(inner := vars(layers[-1]).get("env")):
        layers.append(inner)
    layers = layers[_is_one_of(env, _AUTORESETS) :]
    if any(_is_one_of(each, _AUTORESETS) for each in layers):
        raise UnsupportedError(
            f"{type(env).__name__} wraps an autoreset, which drops final observations. Build the "
            "env without its autoreset wrapper, or with that one outermost."
        )
    return layers


def _batch_size(env: Any, vmap: Any, given: int | None) -> int:
    own = vars(vmap).get("batch_size") if vmap is not None else None
    if vmap is not None and "_in_axes" in vars(vmap):
        import jax

        model = vars(vmap).get("_mjx_model_v", vars(vmap).get("_sys_v"))
        own = len(jax.eval_shape(jax.vmap(lambda model: 0, [vmap._in_axes]), model))
    if own is None and given is None:
        raise UnsupportedError(
            f"{type(env).__name__} does not say how many rows to run. Pass "
            "gymvec_compat.simulators.BraxSimulator(env, num_envs) to wrap()."
        )
    size = parse_count("num_envs", own if given is None else given)
    if own not in (None, size):
        raise ValueError(f"num_envs={size}, but the env is batched for {own}. Leave num_envs out.")
    return size


def _named(obs: Tree) -> Tree:
    if isinstance(obs, dict) and obs.keys() == _GROUPS.keys():
        return {name: obs[own] for own, name in _GROUPS.items()}
    return obs
