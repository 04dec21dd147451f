"""The oracle: one env for each row, stepped and reset by hand."""

import numpy as np
from stable_baselines3 import PPO

from gymvec_compat.trainers import to_sb3
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same, rows_of


class OneRow:
    """A pool of one as a single env. It is reset before it would reset itself."""

    def __init__(self, pool):
        self._pool = pool

    def reset(self, **keywords):
        return rows_of(self._pool.reset(**keywords)[0], 0), {}

    def step(self, action):
        return rows_of(self._pool.step(action[None])[:4], 0)


def assert_follows(envs, obs, singles, first_obs, steps):
    """Every row shows what its single env does. Returns the numbers of both kinds of ending."""
    mode, rows = envs.metadata["autoreset_mode"], range(envs.num_envs)
    envs.action_space.seed(0)
    waiting, endings = np.zeros(envs.num_envs, dtype=bool), np.zeros(2, dtype=int)
    for row in rows:
        assert_same(rows_of(obs, row), first_obs[row])
    for step in range(steps):
        actions = envs.action_space.sample()
        *result, info = envs.step(actions)
        ended = result[2] | result[3]
        if mode is DISABLED:
            restarted, _ = envs.reset(options={"reset_mask": ended})
        for row, single in enumerate(singles):
            got, where = rows_of(result, row), f"step {step}, row {row}"
            if mode is NEXT_STEP and waiting[row]:
                assert_same(got, (single.reset()[0], 0, False, False), where)
                continue
            expected = single.step(actions[row])[:4]
            if mode is SAME_STEP and ended[row]:
                assert_same(got[0], single.reset()[0], where)
                got = (info["final_obs"][row], *got[1:])
            elif mode is DISABLED:
                shown = single.reset()[0] if ended[row] else expected[0]
                assert_same(rows_of(restarted, row), shown, where)
            assert_same(got, expected, where)
        waiting = ended
        endings += result[2].sum(), result[3].sum()
    return endings


def assert_same_step(got, expected):
    """A step that restarts a row may add masks to info, as Gymnasium's own vector envs do."""

    def unmasked(info):
        assert all(mask.all() for key, mask in info.items() if key.startswith("_"))
        entries = {key: value for key, value in info.items() if not key.startswith("_")}
        return {k: unmasked(v) if isinstance(v, dict) else v for k, v in entries.items()}

    assert_same((*got[:4], unmasked(got[4])), expected)


def train_ppo(env, policy, steps, **options):
    """Three updates. Returns the episodes that SB3 saw."""
    envs = to_sb3(env, **options)
    model = PPO(policy, envs, n_steps=steps, batch_size=steps, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    model.learn(3 * steps * env.num_envs)
    after = model.policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    return list(model.ep_info_buffer)
