"""What the rest of this package may ask of a converted env, beyond its public names."""

from typing import Any

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.reset_arguments import parse_seed
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import Seed


def row_reset_obstacle(env: ConvertedEnv) -> str | None:
    """Why some rows cannot be reset alone, with the remedy. A lone row always can."""
    return env._simulator.row_reset_obstacle() if env.num_envs > 1 else None


def check_reset(env: ConvertedEnv, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
    """Raise if the simulator would reject this reset. Changes nothing."""
    simulator = env._simulator
    simulator.check_reset(rows, parse_seed(seed, env.num_envs, simulator.seeds_each_row), options)


def task_of(env: ConvertedEnv) -> Any:
    """The object that counts steps and resets rows. It need not be ``env.native``."""
    return env._task


def obs_group_of(env: ConvertedEnv) -> str | None:
    return env._outputs._group


def approximations_used(env: ConvertedEnv) -> frozenset[str]:
    return env._approximations.used
