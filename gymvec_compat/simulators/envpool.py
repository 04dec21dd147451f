"""EnvPool's Gymnasium pools."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, map_space
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Options
from gymvec_compat.core.reset_arguments import Seed, check_seed_limit, refuse_options
from gymvec_compat.core.simulator import Transition
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import derives_from
from gymvec_compat.simulators.vector_env import VectorEnvSimulator

_SEED_LIMIT = 2**31


def is_pool(env: Any) -> bool:
    return derives_from(type(env), "envpool", "EnvPoolMixin")


class EnvPoolSimulator(VectorEnvSimulator):
    """A Next-Step env whose masked reset returns just the masked rows, and which takes no seed."""

    def __init__(self, env: Any, options: Options) -> None:
        if not hasattr(env, "single_action_space"):
            raise UnsupportedError(
                f"{type(env).__name__} does not have Gymnasium's interface. Make the pool with "
                "envpool.make_gymnasium()."
            )
        if env.is_async or env.config["max_num_players"] > 1:
            raise UnsupportedError(
                f"A step of this {type(env).__name__} does not return one result for each row. "
                "Make the pool without batch_size, and with max_num_players=1."
            )
        super().__init__(env, dataclasses.replace(options, native_reset="mask"))
        self.single_observation_space = map_space(_with_true_low, env.single_observation_space)
        self.seeds_each_row = True
        #: The rows whose episodes the pool has ended, and those whose step is filler.
        self._ended = self._filler = np.zeros(self.num_envs, dtype=bool)

    def find_task(self) -> Any:
        """A pool shows no step counters, and a seed replaces it."""
        return None

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        refuse_options("EnvPool", options)
        if seed is not None and rows is not None and rows.is_partial:
            raise ValueError(
                "EnvPool cannot seed some rows alone. Leave the seed out of a masked reset."
            )
        # Row i of a pool gets seed + i.
        check_seed_limit("EnvPool", seed, _SEED_LIMIT - self.num_envs * isinstance(seed, int))

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        self._filler = plan.restart.mask.numpy() if plan.restart else np.zeros_like(self._ended)
        return super().step_and_reset(actions, plan)

    def step(self, actions: Tree) -> Transition:
        obs, reward, terminated, truncated, info = super().step(actions)
        self._ended = (terminated | truncated).numpy() & ~self._filler
        return obs, reward, terminated, truncated, info

    def _call_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Any]:
        if seed is not None:
            self._replace_pool(seed)
        if seed is not None or "reset_mask" not in options:
            self._ended = np.zeros_like(self._ended)
            return self._env.reset()
        obs, info = self._restart(options["reset_mask"])
        ids = info["env_id"]

        def spread(rows: Any) -> Any:
            batch = np.zeros((self.num_envs, *rows.shape[1:]), rows.dtype)
            batch[ids] = rows
            return batch

        obs, info = tree_map(spread, (obs, info))
        return obs, info if len(ids) == self.num_envs else _masked(info, options["reset_mask"])

    def _restart(self, mask: Any) -> Any:
        """The observation and info of ``mask``'s rows, in any order.

        An ended row gets the pool's own autoreset, which is a step of that row alone. With Atari's
        ``episodic_life`` that goes on with the next life, where ``reset`` would restart the game.
        """
        pool: Any = self._env
        ended, running = np.flatnonzero(mask & self._ended), np.flatnonzero(mask & ~self._ended)
        self._ended = self._ended & ~mask
        parts = [pool.reset(running.astype(np.int32))] if len(running) else []
        if len(ended):
            ignored = create_empty_array(self.single_action_space, len(ended), np.zeros)
            obs, *_, info = pool.step(ignored, ended)
            parts.append((obs, info))
        return tree_map(lambda *rows: np.concatenate(rows), *parts)

    def _replace_pool(self, seed: int | list[int | None]) -> None:
        """A pool's seeds are fixed when it is made."""
        old: Any = self._env
        seeds = {"seed": seed, "env_seed": []} if isinstance(seed, int) else {"env_seed": seed}
        spec = type(old.spec)(type(old.spec).gen_config(**old.config | seeds))
        pool = type(old)(spec)
        # envpool.make() sets the render settings on the instance.
        vars(pool).update({k: v for k, v in vars(old).items() if k.startswith("_render_")})
        self._use_source(pool)
        self.native = pool
        old.close()


def _masked(info: Info, mask: Any) -> Info:
    nested = {key: _masked(value, mask) for key, value in info.items() if isinstance(value, dict)}
    return info | nested | {f"_{key}": mask for key in info}


def _with_true_low(leaf: Any) -> Space:
    """A bound that a task leaves open is given as the smallest positive float."""
    if not isinstance(leaf, spaces.Box) or leaf.low.dtype.kind != "f":
        return leaf  # type: ignore[no-any-return]
    is_open = leaf.low == np.finfo(leaf.low.dtype).tiny
    low, high = (np.where(is_open, *each) for each in ((-np.inf, leaf.low), (np.inf, leaf.high)))
    return spaces.Box(low, high, dtype=low.dtype.type)
