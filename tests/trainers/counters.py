"""Counter envs in every form that a trainer may be given, and what they must show."""

from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat import wrap, wrappers
from gymvec_compat.testing.mocks import (
    CounterTask,
    MaskResetCounterEnv,
    SameStepCounterEnv,
    counter_vector_env,
)
from tests.helpers import MODES, NEXT_STEP

STEPS = 16
GROUPS = spaces.Dict(
    policy=spaces.Box(-np.inf, np.inf, (2,)), critic=spaces.Box(-np.inf, np.inf, (3,))
)
TASK = CounterTask(
    lengths=(2, 3, 5, 4, 7, 6),
    endings=("truncated", "terminated", "both"),
    observation_space=GROUPS,
)
LIMIT = 4


@dataclass
class Truth:
    """Arrays indexed by step and row. Observations are the policy's."""

    previous: torch.Tensor
    final: torch.Tensor
    #: What the next step acts on.
    reset: torch.Tensor
    reward: torch.Tensor
    #: Endings that must not, and that must, be bootstrapped.
    terminal: torch.Tensor
    timed_out: torch.Tensor


def counter_truth(limit=None, finite_horizon=False):
    """Worked out from the task's description, with no env."""
    own = torch.tensor(TASK.lengths)
    lengths = own.clamp(max=limit) if limit else own
    counts = torch.arange(STEPS)[:, None] % lengths + 1
    ended = counts == lengths
    is_final = torch.tensor(
        [finite_horizon or TASK.ending(r) != "truncated" for r in range(len(own))]
    )
    terminal = ended & is_final & (lengths == own)
    previous, final, reset = (
        each[..., None].repeat(1, 1, 2).float() for each in (counts - 1, counts, counts * ~ended)
    )
    return Truth(previous, final, reset, torch.ones(counts.shape), terminal, ended & ~terminal)


def bare(**changes):
    return SameStepCounterEnv(replace(TASK, **changes))


def finite():
    env = bare()
    env.finite_horizon = True
    return env


def _doubles():
    space = spaces.Dict(
        {key: spaces.Box(-np.inf, np.inf, box.shape, np.float64) for key, box in GROUPS.items()}
    )
    return counter_vector_env(replace(TASK, observation_space=space), NEXT_STEP)


def _wrapped(mode):
    envs = wrappers.TimeLimit(wrap(bare(), autoreset_mode=mode), LIMIT)
    return wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(envs))


_PLAIN, _CUT, _FINITE_CUT = counter_truth(), counter_truth(LIMIT), counter_truth(LIMIT, True)

#: A name, a function that makes the env, and the truth.
FORMS = {
    "bare, Same-Step": (bare, _PLAIN),
    "bare, Disabled": (lambda: MaskResetCounterEnv(TASK), _PLAIN),
    "no masked resets": (lambda: wrap(bare(), masked_resets=False, max_episode_steps=LIMIT), _CUT),
    "doubles": (_doubles, _PLAIN),
    "object final_obs": (lambda: wrap(bare(), final_obs_format="object"), _PLAIN),
    "dense NumPy": (lambda: wrap(bare(), array_type="numpy", final_obs_format="dense"), _PLAIN),
    "foreign wrapper": (lambda: gym.vector.VectorWrapper(wrap(bare())), _PLAIN),
    "finite horizon": (finite, counter_truth(finite_horizon=True)),
}
for _mode in MODES:
    FORMS |= {
        f"torch, {_mode.value}": (lambda m=_mode: wrap(bare(), autoreset_mode=m), _PLAIN),
        f"NumPy, {_mode.value}": (
            lambda m=_mode: wrap(bare(), autoreset_mode=m, array_type="numpy"),
            _PLAIN,
        ),
        f"SyncVectorEnv, {_mode.value}": (lambda m=_mode: counter_vector_env(TASK, m), _PLAIN),
        f"wrappers, {_mode.value}": (lambda m=_mode: _wrapped(m), _CUT),
        f"finite horizon, max_episode_steps, {_mode.value}": (
            lambda m=_mode: wrap(finite(), autoreset_mode=m, max_episode_steps=LIMIT),
            _FINITE_CUT,
        ),
        f"finite horizon, TimeLimit, {_mode.value}": (
            lambda m=_mode: wrappers.TimeLimit(wrap(finite(), autoreset_mode=m), LIMIT),
            _FINITE_CUT,
        ),
    }
