"""The Arcade Learning Environment's ``AtariVectorEnv``."""

import dataclasses
from typing import Any

import numpy as np

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import Options
from gymvec_compat.core.reset_arguments import Seed, check_seed_limit, refuse_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import derives_from
from gymvec_compat.simulators.vector_env import VectorEnvSimulator

_SEED_LIMIT = 2**31


def is_atari_vector_env(env: Any) -> bool:
    return derives_from(type(env), "ale_py", "AtariVectorEnv")


class AleSimulator(VectorEnvSimulator):
    """It honours ``reset_mask``, but takes seeds in a form of its own."""

    def __init__(self, env: Any, options: Options) -> None:
        if env.batch_size != env.num_envs:
            raise UnsupportedError(
                f"A step of this {type(env).__name__} returns {env.batch_size} of its "
                f"{env.num_envs} rows. Make it without batch_size."
            )
        super().__init__(env, dataclasses.replace(options, native_reset="mask"))
        self.seeds_each_row = True

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        refuse_options("ALE", options)
        check_seed_limit("ALE", seed, _SEED_LIMIT - self.num_envs * isinstance(seed, int))

    def _call_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Any]:
        """Row i gets ``seed + i``, as in Gymnasium. ALE would count only the masked rows."""
        seeds: Any = seed
        if seed is not None:
            seeds = seed + np.arange(self.num_envs) if isinstance(seed, int) else np.array(seed)
            seeds = seeds[options.get("reset_mask", slice(None))]
        return super()._call_reset(seeds, options)

    def _final_info(self, info: Info) -> Info:
        """In its own Same-Step, what it says of an ended row is from after the reset."""
        no_rows = np.zeros(self.num_envs, dtype=bool)
        return {k: v for key in info for k, v in ((key, info[key]), (f"_{key}", no_rows))}
