"""Runs of the script on a bare or a converted env, and the replay oracle.

The oracle uses nothing of the package: a fork takes the bare env's own step with no reset in it.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch

import gymvec_compat
from tests.helpers import DISABLED, NEXT_STEP, as_numpy, rows_of
from tests_real.isaaclab.replay import forked
from tests_real.robots import script
from tests_real.robots.pinned import pinned_draws


@dataclass
class Step:
    #: The observation, reward and flags that ``step`` returned.
    outcome: tuple
    #: The observation with ``s_T`` in the ended rows. For the bare env it is the oracle's.
    final: dict
    #: What the oracle shows.
    replay: dict | None
    info: dict
    #: The rows of a masked reset after the step, and what that returned.
    masked: np.ndarray
    after_mask: tuple | None
    #: Whether a running row's timer ran out, for each kind of timer that the task has.
    due: dict
    #: What ``before_step`` returned.
    noted: object

    @property
    def ended(self):
        return self.outcome[2] | self.outcome[3]


@dataclass
class Run:
    first: tuple
    steps: list = field(default_factory=list)
    #: By row, episode and age: the observation, reward and flags, and whether the step reset rows.
    moments: dict = field(default_factory=dict)
    #: The log that came with each reset, by the rows and episodes that it ended.
    logs: dict = field(default_factory=dict)


def run(env, mode=None, *, pinned=False, masked_resets=True, **keywords):
    """In a fork, so that every run starts from one state. Without a mode, the env stays bare."""

    def convert():
        return gymvec_compat.wrap(env, autoreset_mode=mode, masked_resets=masked_resets)

    def in_fork():
        with pinned_draws() if pinned else nullcontext():
            return play(convert if mode else lambda: env, **keywords)

    return forked(in_fork)


def play(make, steps=script.STEPS, replays=False, interrupt=None, before_step=None):
    """After step t, the rows ``interrupt[t]`` and, in Disabled, the ended ones are reset."""
    envs, interrupt = make(), interrupt or {}
    env = getattr(envs.unwrapped, "native", envs)
    mode = None if env is envs else envs.metadata["autoreset_mode"]
    result = Run(as_numpy(envs.reset(seed=0)))
    env.episode_length_buf[:] = script.first_ages(env.num_envs)
    episodes, ages = np.zeros((2, env.num_envs), dtype=int)
    nobody = filler = np.zeros(env.num_envs, dtype=bool)

    def note_restart(rows, obs, info, in_step):
        if rows.any():
            ended = tuple((row, int(episodes[row])) for row in np.flatnonzero(rows).tolist())
            result.logs[ended] = info.get("log", {})
            episodes[rows] += 1
            ages[rows] = 0
            note(rows, (obs,), in_step)

    def note(rows, values, has_reset):
        for row in np.flatnonzero(rows).tolist():
            key = (row, int(episodes[row]), int(ages[row]))
            result.moments[key] = (rows_of(values, row), has_reset)

    for index in range(steps):
        noted = before_step(env, index) if before_step else None
        actions = script.actions_at(env, episodes, ages)
        replayed = replay_of(env, actions, filler) if replays else None
        timers = _timers(env)
        *outcome, info = as_numpy(envs.step(actions))
        obs, ended = outcome[0], outcome[2] | outcome[3]
        restarted = {NEXT_STEP: filler, DISABLED: nobody}.get(mode, ended)
        due = {
            kind: bool(((now > timers[kind]) & ~restarted).any())
            for kind, now in _timers(env).items()
        }
        final = (replayed or obs) if mode is None else info.get("final_obs", obs)
        ages[~filler] += 1
        note(~filler & ~ended, tuple(outcome), restarted.any())
        note(ended, (final, *outcome[1:]), filler.any())
        note_restart(restarted, obs, info, True)

        masked, after_mask = ended & (mode is DISABLED), None
        masked[interrupt.get(index, [])] = True
        if masked.any():
            after_mask = as_numpy(envs.reset(options={"reset_mask": torch.tensor(masked)}))
            note_restart(masked, *after_mask, True)
        result.steps.append(
            Step(tuple(outcome), final, replayed, info, masked, after_mask, due, noted)
        )
        filler = ended & ~masked & (mode is NEXT_STEP)
    return result


def is_mjlab(env):
    return hasattr(env.cfg, "auto_reset")


def replay_of(env, actions, filler):
    """The bare env's step, in which no row is reset but those that Next-Step has kept waiting."""
    filler = torch.tensor(filler)

    def unreset():
        is_direct = hasattr(env, "_get_rewards")
        owner, name = (env, "_get_rewards") if is_direct else (env.reward_manager, "compute")
        rewards = getattr(owner, name)

        def rewards_then_choose(*args, **kwargs):
            reward = rewards(*args, **kwargs)
            env.reset_buf = filler
            return reward

        setattr(owner, name, rewards_then_choose)
        return as_numpy(env.step(actions.masked_fill(filler[:, None], 0))[0])

    # Any step may hold one of the task's own terminations, so each is replayed.
    return forked(unreset)


def _timers(env):
    commands = getattr(env, "command_manager", None)
    timers = {
        "command": [commands.get_term(name).time_left for name in commands.active_terms]
        if commands
        else [],
        "event": getattr(getattr(env, "event_manager", None), "_interval_term_time_left", []),
    }
    # A timer on global time has one entry for all rows.
    rows = {kind: [timer.expand(env.num_envs) for timer in each] for kind, each in timers.items()}
    return {kind: np.stack(as_numpy(each)) for kind, each in rows.items() if each}
