"""The oracle: the bare env from the same state, with only its resets moved or suppressed.

The oracle uses nothing of the package. An env's first reset differs from its later ones and
building one is slow, so each run happens in a fork of the process that built it.
"""

import multiprocessing
import random
import traceback
from contextlib import contextmanager

import numpy as np
import torch
from gymnasium import spaces

from tests.helpers import DISABLED, NEXT_STEP, as_numpy

#: Rows start this far into their episodes, so that they end on different steps.
STAGGER = torch.tensor([3, 1, 0, 1])


def forked(function, *arguments):
    """The result of a call that leaves this process as it was."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    python_state = random.getstate()  # Python reseeds its generator in a forked child.

    def child():
        random.setstate(python_state)
        torch.set_num_threads(1)  # rl_games starts more, and a fork would wait for them for ever.
        try:
            sender.send((function(*arguments), None))
        except BaseException:
            sender.send((None, traceback.format_exc()))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    result, failure = receiver.recv()
    process.join()
    assert failure is None, failure
    return result


def inner(env):
    """The env that resets, beneath ``multi_agent_to_single_agent``."""
    return vars(env).get("env", env)


def random_actions(env, step):
    """The same for every run, in the form that the bare env takes."""
    generator = torch.Generator().manual_seed(step)

    def draw(space):
        if isinstance(space, dict):
            return {agent: draw(each) for agent, each in space.items()}
        if isinstance(space, spaces.Box):
            return 2 * torch.rand(env.num_envs, *space.shape, generator=generator) - 1
        return torch.randint(2, (env.num_envs, *(space.shape or (1,))), generator=generator)

    return draw(getattr(env, "single_action_space", None) or env.action_spaces)


def start(envs, native):
    envs.reset(seed=0)
    inner(native).episode_length_buf[:] = STAGGER.repeat(native.num_envs)[: native.num_envs]


def outcome(result):
    """Observation, reward and flags, with those of several agents joined."""
    obs, reward, terminated, truncated = result[:4]
    if isinstance(reward, dict):
        reward = sum(reward.values())
        terminated, truncated = (torch.stack([*f.values()]).all(0) for f in (terminated, truncated))
    return as_numpy((obs, reward, terminated, truncated))


def run_converted(envs, steps, actions=random_actions, interrupt=None):
    """For each step: its outcome, its info, and the observation that the next step acts on.

    After step t, the rows ``interrupt[t]`` and, in Disabled, the ended ones are reset with seed t.
    """
    native, results = envs.unwrapped.native, []
    start(envs, native)
    for step in range(steps):
        result = envs.step(actions(native, step))
        mask = torch.tensor((interrupt or {}).get(step, [False] * envs.num_envs))
        if envs.metadata["autoreset_mode"] is DISABLED:
            mask |= result[2] | result[3]
        obs = envs.reset(seed=step, options={"reset_mask": mask})[0]
        assert as_numpy(obs) in envs.observation_space
        results.append((*outcome(result), as_numpy(result[4]), as_numpy(obs)))
    return results


def run_bare(env, steps, actions=random_actions):
    start(env, env)
    return [outcome(env.step(actions(env, step))) for step in range(steps)]


def run_oracle(env, mode, steps, actions=random_actions, interrupt=None, finals=()):
    """For each step: its outcome and, for the steps ``finals``, its observation without the reset.

    Rows are reset inside a step of the bare env. In Next-Step that is the step after their end,
    in which they take no action, earn nothing and cannot end.
    """
    start(env, env)
    nobody = waiting = np.zeros(env.num_envs, dtype=bool)
    results = []
    for step in range(steps):
        action = _without_rows(actions(env, step), waiting)
        more = np.array((interrupt or {}).get(step, nobody))

        def advance(resets_ended, action=action, waiting=waiting, more=more, seed=step):
            def choose(ended):
                ended = ended & resets_ended
                return (waiting, more | ended) if mode is DISABLED else (waiting | ended, more)

            with _resets(env, choose, seed):
                return outcome(env.step(action))

        unreset = forked(advance, False)[0] if step in finals and mode is not NEXT_STEP else None
        obs, *values = advance(mode is not NEXT_STEP)
        reward, terminated, truncated = (np.where(waiting, 0, each) for each in values)
        waiting = (terminated | truncated).astype(bool) & ~more & (mode is NEXT_STEP)
        results.append((obs, reward, terminated, truncated, obs if unreset is None else unreset))
    return results


@contextmanager
def _resets(env, choose, seed):
    """Within this, a step resets the two sets of rows that ``choose(ended)`` gives, in turn.

    The first stand for its own reset. The second stand for a masked one, and draw from ``seed``.
    """
    env = inner(env)
    is_direct = hasattr(env, "_get_rewards")
    owner, name = (env, "_get_rewards") if is_direct else (env.reward_manager, "compute")
    rewards, reset = getattr(owner, name), env._reset_idx
    chosen = []

    def rewards_then_choose(*args, **kwargs):
        reward = rewards(*args, **kwargs)
        chosen[:] = map(torch.tensor, choose(env.reset_buf.bool().numpy()))
        env.reset_buf = chosen[0] | chosen[1]
        return reward

    def reset_in_turn(env_ids):
        own, masked = (env_ids[rows[env_ids]] for rows in chosen)
        if len(own):
            reset(own)
        if len(masked):
            with torch.random.fork_rng():
                torch.manual_seed(seed)
                reset(masked)

    setattr(owner, name, rewards_then_choose)
    env._reset_idx = reset_in_turn
    try:
        yield
    finally:
        delattr(owner, name)
        del env._reset_idx


def _without_rows(actions, rows):
    if isinstance(actions, dict):
        return {agent: _without_rows(each, rows) for agent, each in actions.items()}
    return actions.masked_fill(torch.tensor(rows)[:, None], 0)
