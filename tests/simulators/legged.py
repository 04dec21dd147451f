"""A locomotion task in each variant of legged_gym's style, on any engine, and its oracle."""

from collections import defaultdict

import torch

from gymvec_compat import wrap
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same, rows_of

ROWS, JOINTS = 4, 12


class Springs:
    """A stand-in engine, whose base sinks as its joints move."""

    def __init__(self, rows):
        self._joints = torch.zeros(rows, JOINTS)

    def place(self, ids, joints):
        self._joints[ids] = joints

    def drive(self, targets):
        self._joints += 0.3 * (targets - self._joints)

    def read(self):
        """Joint offsets, and the height of the base."""
        return self._joints.clone(), 0.33 - 0.15 * self._joints.abs().mean(1)


class Task:
    """All but ``step`` and ``reset``. With no noise, a row's episodes depend on it alone."""

    num_envs, num_actions, dt, max_episode_length = ROWS, JOINTS, 0.02, 14

    def __init__(self, engine=Springs, noise=0.0):
        self.engine, self.noise, self.extras = engine(ROWS), noise, {}
        self.actions, self.last_actions = torch.zeros(2, ROWS, JOINTS).unbind()
        self.dof_pos, self.height = self.engine.read()
        self.episode_length_buf, self.episodes = torch.zeros(2, ROWS, dtype=torch.long).unbind()
        self.rew_buf, self.episode_sum, self.commands = (torch.zeros(ROWS) for _ in range(3))
        self.reset_buf = torch.ones(ROWS, dtype=torch.bool)
        self.time_out_buf = ~self.reset_buf
        self.obs_buf = torch.zeros(ROWS, 2 * (2 * JOINTS + 1))
        self.device = str(self.obs_buf.device)  # Make it within torch.device() to choose one.

    def all_rows(self):
        return torch.arange(ROWS, device=self.device)

    def get_observations(self):
        return self.obs_buf

    def oracle_reset(self):
        self.reset()

    def oracle_step(self, actions):
        """The bare step's policy observation."""
        obs = self.step(actions)[0]
        return obs["policy"] if isinstance(obs, dict) else obs

    def advance(self, actions):
        self.actions = actions.clone()
        self.engine.drive(self.last_actions)
        self.dof_pos, self.height = self.engine.read()
        self.episode_length_buf += 1
        self.rew_buf[:] = self.height - (self.actions - self.last_actions).square().mean(1)
        self.episode_sum += self.rew_buf
        self.time_out_buf = self.episode_length_buf > self.max_episode_length
        self.reset_buf = (self.height < 0.25) | self.time_out_buf

    def restart(self, ids):
        self.episodes[ids] += 1
        self.commands[ids] = 0.1 * ids + 0.01 * self.episodes[ids]
        joints = 0.1 * self.commands[ids, None] + self.noise * torch.rand_like(self.dof_pos[ids])
        self.engine.place(ids, joints)
        self.dof_pos[ids], self.height[ids] = joints, 0.33
        self.extras["episode"] = {"rew_total": self.episode_sum[ids].sum()}
        for buffer in (self.actions, self.last_actions, self.episode_length_buf, self.episode_sum):
            buffer[ids] = 0
        self.obs_buf = self.obs_buf.index_fill(0, ids, 0)
        self.reset_buf[ids] = True

    def stacked(self):
        """This frame, and the last one."""
        frame = torch.cat([self.dof_pos, self.last_actions, self.commands[:, None]], dim=1)
        frame += self.noise * torch.rand_like(frame)
        return torch.cat([frame, self.obs_buf[:, : frame.shape[1]]], dim=1)


class FiveValues(Task):
    """As legged_gym: ids, time-outs sent by the reset, clipping, and a step in ``reset``."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.privileged_obs_buf = torch.zeros(ROWS, 2)

    def step(self, actions):
        self.advance(actions)
        self.reset_idx(self.reset_buf.nonzero().flatten())
        self.compute_observations()
        self.last_actions[:] = self.actions
        self.obs_buf = torch.clip(self.obs_buf, -0.9, 0.9)
        return self.obs_buf, self.privileged_obs_buf, self.rew_buf, self.reset_buf, self.extras

    def reset_idx(self, env_ids):
        if len(env_ids):
            self.restart(env_ids)
            self.extras["time_outs"] = self.time_out_buf

    def compute_observations(self):
        self.obs_buf = self.stacked()
        self.privileged_obs_buf = torch.stack([self.height, self.commands], dim=1)

    def reset(self):
        self.episodes.zero_()
        self.reset_idx(self.all_rows())
        return self.step(torch.zeros_like(self.actions))[:2]


class SevenValues(FiveValues):
    """As its AMP forks, which also return the ended rows and something of each."""

    def step(self, actions):
        result = super().step(actions)
        ids = self.reset_buf.nonzero().flatten()
        return *result, ids, self.rew_buf[ids]


class ByMask(Task):
    """As Genesis's newer examples: four values, named groups, and a mask in every step."""

    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf.float()
        self._reset_idx(self.reset_buf)
        self._update_observation()
        self.last_actions.copy_(self.actions)
        return self.get_observations(), self.rew_buf, self.reset_buf, self.extras

    def get_observations(self):
        return {"policy": self.obs_buf}

    def _reset_idx(self, envs_idx=None):
        rows = self.all_rows()
        ids = rows if envs_idx is None else rows.masked_select(envs_idx)
        if len(ids):
            self.restart(ids)

    def _update_observation(self):
        self.obs_buf = self.stacked()

    def reset(self):
        self.episodes.zero_()
        self._reset_idx()
        self._update_observation()
        return self.get_observations()


class Inline(Task):
    """As Genesis's older examples: no method observes, so ``reset`` returns an old observation."""

    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf.float()
        self.reset_ended()
        self.obs_buf = self.stacked()
        self.extras["observations"] = {"critic": self.obs_buf[:, :3]}
        self.last_actions[:] = self.actions
        return self.obs_buf, self.rew_buf, self.reset_buf, self.extras

    def get_observations(self):
        self.extras["observations"] = {"critic": self.obs_buf[:, :3]}
        return self.obs_buf, self.extras

    def reset_ended(self):
        self.reset_idx(self.reset_buf.nonzero().flatten())

    def reset_idx(self, envs_idx):
        if len(envs_idx):
            old = self.obs_buf
            self.restart(envs_idx)
            self.obs_buf = old

    def stacked(self):
        return super().stacked()[:, : 2 * JOINTS + 1].repeat(1, 2)

    def reset(self):
        self.episodes.zero_()
        self.reset_idx(self.all_rows())
        return self.obs_buf, None


def policy(env):
    """Odd rows crouch until they fall, and even ones stand until they time out."""
    crouch = torch.tensor([0.0, 1.2, -1.2]).repeat_interleave(4) * (torch.arange(ROWS) % 2)[:, None]
    return crouch.to(env.device) + 0.1 * torch.sin(env.episode_length_buf + env.episodes)[:, None]


def bare_run(env, steps, hold_last=False):
    """Each step's policy observation, reward, dones, time-outs and the log of a reset."""
    torch.manual_seed(0)
    env.oracle_reset()
    results = []
    for step in range(steps):
        if hold_last and step == steps - 1:
            env.restart = lambda ids: None
        obs = env.oracle_step(policy(env))
        log = env.extras["episode"]["rew_total"] if env.reset_buf.any() else None
        outcome = (each.clone() for each in (obs, env.rew_buf, env.reset_buf, env.time_out_buf))
        results.append((*outcome, log))
    return results


def converted_run(env, steps, **options):
    envs = wrap(env, obs_group="policy", **options)
    results = [envs.reset(seed=0)]
    for _ in range(steps):
        results.append(result := envs.step(policy(env)))
        if envs.autoreset_mode is DISABLED:
            mask = result[2] | result[3]
            result[4]["restarted"], info = envs.reset(options={"reset_mask": mask})
            result[4].update({"episode": info["episode"]} if mask.any() else {})
    return results


def assert_same_step_is_the_bare_run(make, steps=32, **options):
    """With noise on. Final observations come from replays whose last reset is left out."""
    bare = bare_run(make(noise=0.01), steps)
    ours = converted_run(make(noise=0.01), steps, **options)[1:]
    replayed = set()
    for step, (obs, reward, terminated, truncated, info) in enumerate(ours):
        log = info["episode"]["rew_total"] if "episode" in info else None
        assert_same((obs, reward, terminated | truncated, truncated, log), bare[step])
        if (ended := terminated | truncated).any():
            final_obs = bare_run(make(noise=0.01), step + 1, hold_last=True)[-1][0]
            assert_same(info["final_obs"][ended], final_obs[ended], f"step {step}")
            replayed |= {*truncated[ended].tolist()}
    assert replayed == {True, False}


def assert_has_the_bare_episodes(make, mode, steps=34, atol=0.0, **options):
    """Each row's own steps and starts, and the logs of its returns, whenever its resets come."""
    expected = defaultdict(list)
    for step, (obs, reward, dones, time_outs, _) in enumerate(bare_run(make(), steps)):
        held = bare_run(make(), step + 1, hold_last=True)[-1][0] if dones.any() else obs
        for row in range(ROWS):
            expected[row].append(rows_of((held, reward, dones, time_outs), row))
            expected[row] += [obs[row]] * int(dones[row])

    got, waiting = defaultdict(list), torch.zeros(ROWS, dtype=torch.bool)
    (env := make()).oracle_reset()
    returns = env.episode_sum.clone()  # of a step inside reset()
    ours = converted_run(make(), steps, autoreset_mode=mode, **options)
    for obs, reward, terminated, truncated, info in ours[1:]:
        ended, returns = terminated | truncated, returns + reward
        shown = info.get("final_obs", obs) if mode is SAME_STEP else obs
        for row in range(ROWS):
            if waiting[row]:
                got[row].append(obs[row])
                continue
            got[row].append(rows_of((shown, reward, ended, truncated), row))
            if ended[row] and mode is not NEXT_STEP:
                got[row].append(info.get("restarted", obs)[row])
        restarted, waiting = (waiting, ended) if mode is NEXT_STEP else (ended, waiting)
        if restarted.any():
            assert_same(info["episode"]["rew_total"], returns[restarted].sum(), "log", 1e-4)
            returns[restarted] = 0
    for row in range(ROWS):
        assert len(got[row]) >= steps
        assert_same(got[row], expected[row][: len(got[row])], f"row {row}", atol)
