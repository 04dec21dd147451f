"""The bare env, with only its resets moved or suppressed. Nothing here uses the package."""

import random
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from tests.helpers import as_numpy
from tests_real.sweep.forks import forked

ROWS, STEPS = 4, 4
#: The step, counted from 0, on which each row times out. The last row goes on.
TIME_OUTS = (1, 2, 3, 9)
#: The step on which a row's commands and interval events are due. For one, that is its last.
TIMERS = {1: 0, 3: 0, 2: 3}


class Step(NamedTuple):
    obs: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    log: dict
    #: What the rows that ended last showed, where ``obs`` is already the next episode's.
    final: Any = None
    #: The observation of the masked reset that followed.
    after_reset: Any = None

    @property
    def ended(self):
        return self.terminated | self.truncated


def as_step(result):
    """A copy of what ``step`` returned, with the rewards and flags of several agents joined."""
    obs, reward, terminated, truncated, info = result
    if isinstance(reward, dict):
        reward = sum(reward.values())
        terminated, truncated = (torch.stack([*f.values()]).all(0) for f in (terminated, truncated))
    values = (obs, reward, terminated.bool(), truncated.bool(), info.get("log", {}))
    return Step(*as_numpy(values))


def actions(env, step):
    """The same in every run."""
    generator = torch.Generator().manual_seed(step)

    def draw(space):
        if isinstance(space, dict):
            return {agent: draw(each) for agent, each in space.items()}
        if hasattr(space, "low"):
            return torch.rand(env.num_envs, *space.shape, generator=generator) - 0.5
        return torch.randint(2, (env.num_envs, *(space.shape or (1,))), generator=generator)

    return draw(getattr(env, "single_action_space", None) or env.action_spaces)


def measure_time_limit(env):
    """The length at which a row times out, which tasks count in different ways.

    This also loads the kernels of a step with a reset, which each fork would otherwise do anew.
    """
    env.reset(seed=0)
    lengths = int(env.max_episode_length) - torch.arange(ROWS)
    env.episode_length_buf[:] = lengths
    step = as_step(env.step(actions(env, 0)))
    if not np.isfinite(step.reward).all():  # NaN would equal NaN in every comparison.
        raise ValueError("the rewards are not finite")
    timed_out = step.truncated
    if not timed_out.any():
        raise ValueError("no row ends at the task's time limit")
    return int(lengths[timed_out].min()) + 1


def start(envs, env, limit):
    """Reset ``envs``, and set the clocks of ``env``, its bare env, so that much is soon due."""
    first = as_numpy(envs.reset(seed=0)[0])
    env.episode_length_buf[:] = limit - 1 - torch.tensor(TIME_OUTS)
    events = getattr(getattr(env, "event_manager", None), "_interval_term_time_left", [])
    commands = getattr(getattr(env, "command_manager", None), "_terms", {})
    for time_left in (*events, *(term.time_left for term in commands.values())):
        if len(time_left) == ROWS:
            for row, step in TIMERS.items():
                time_left[row] = min(time_left[row], (step + 0.5) * env.step_dt)
    return first


def run_same_step(env, limit, finals=()):
    """The bare run. On the steps ``finals``, a fork that resets nobody gives the final one."""

    def unreset(step):
        with _resetting(env, _nobody()):
            return as_numpy(env.step(actions(env, step))[0])

    first, steps = start(env, env, limit), []
    for step in range(STEPS):
        final = forked(unreset, step) if step in finals else None
        steps.append(as_step(env.step(actions(env, step)))._replace(final=final))
    return first, steps


def run_next_step(env, limit, keeps_action=False):
    """A row is reset in the step after its end, where it does not act, earn or end.

    Some direct tasks show the last action after a reset. ``keeps_action`` makes that the real one.
    """
    first, steps, waiting = start(env, env, limit), [], _nobody()
    for step in range(STEPS):
        kept = env.actions.clone() if keeps_action else None
        with _resetting(env, waiting, kept):
            result = as_step(env.step(_without_rows(actions(env, step), waiting)))
        for values in (result.reward, result.terminated, result.truncated):
            values[waiting] = 0
        steps.append(result)
        waiting = result.ended
    return first, steps


def run_disabled(env, limit, first_ending):
    """Ended rows are reset between steps, with draws from a seed of their own.

    That tells the other rows' future. A new episode's first observation comes from a fork, and
    only for the first ending. mjlab has a masked reset of its own. Isaac Lab needs the rest of a
    step, so there the fork resets inside the step.
    """

    def reset_outside(step):
        ids = torch.tensor(ends(step).ended).nonzero().flatten()
        return as_numpy(_seeded(step, lambda: env.reset(env_ids=ids))[0])

    def reset_inside(step):
        reset = env._reset_idx
        env._reset_idx = lambda ids: _seeded(step, reset, ids)
        return as_numpy(env.step(actions(env, step))[0])

    def ends(step):
        with _resetting(env, _nobody()):
            return as_step(env.step(actions(env, step)))

    restart = reset_outside if hasattr(env.cfg, "auto_reset") else reset_inside
    first, steps = start(env, env, limit), []
    for step in range(STEPS):
        after_reset = forked(restart, step) if step == first_ending else None
        steps.append(ends(step)._replace(after_reset=after_reset))
        if steps[-1].ended.any():
            _seeded(step, env._reset_idx, torch.tensor(steps[-1].ended).nonzero().flatten().int())
    return first, steps


def _nobody():
    return np.zeros(ROWS, dtype=bool)


def _seeded(seed, function, *arguments):
    states = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        for set_seed in (torch.manual_seed, np.random.seed, random.seed):
            set_seed(seed)
        result = function(*arguments)
    np.random.set_state(states[0])
    random.setstate(states[1])
    return result


@contextmanager
def _resetting(env, rows, last_actions=None):
    """Within this, a step resets ``rows``, whichever have ended."""
    is_direct = hasattr(env, "_get_rewards")
    owner, name = (env, "_get_rewards") if is_direct else (env.reward_manager, "compute")
    rewards = getattr(owner, name)

    def rewards_then_choose(*args, **kwargs):
        reward = rewards(*args, **kwargs)
        env.reset_buf = torch.tensor(rows)
        if last_actions is not None:
            env.actions[rows] = last_actions[rows]
        return reward

    setattr(owner, name, rewards_then_choose)
    try:
        yield
    finally:
        delattr(owner, name)


def _without_rows(values, rows):
    if isinstance(values, dict):
        return {agent: _without_rows(each, rows) for agent, each in values.items()}
    return values.masked_fill(torch.tensor(rows)[:, None], 0)
