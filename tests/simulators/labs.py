"""Mocks, on a stand-in engine, of how labs build their ``step``. None runs a lab's own code."""

import gymnasium as gym
import torch

from gymvec_compat import Profile
from tests.simulators.legged import JOINTS, ROWS, ByMask, Springs, Task

ACTIONS = gym.spaces.Box(-2.0, 2.0, (JOINTS,))


def lacking(name):
    def missing(self):
        raise AttributeError(name)

    return property(missing)


class Plain(Task):
    """legged_gym's skeleton, in parts that a subclass can change."""

    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf
        self.reset_ended()
        self.after_reset()
        self.compute_observations()
        self.last_actions[:] = self.actions
        return self.after_pass(self.obs_buf), self.rew_buf, self.reset_buf, self.extras

    def reset_ended(self):
        self.reset_idx(self.reset_buf.nonzero().flatten())

    def after_reset(self):
        pass

    def after_pass(self, obs):
        return obs

    def reset_idx(self, env_ids):
        if len(env_ids):
            self.restart(env_ids)

    def compute_observations(self):
        self.obs_buf = self.stacked()

    def reset(self):
        self.episodes.zero_()
        self.reset_idx(self.all_rows())
        self.after_reset()
        self.compute_observations()
        return self.after_pass(self.obs_buf)


class LateSprings(Springs):
    """A reset only marks its rows. They move when :meth:`flush` is called."""

    def __init__(self, rows):
        super().__init__(rows)
        self.marked, self._wanted = torch.zeros(rows, dtype=torch.bool), torch.zeros(rows, JOINTS)

    def place(self, ids, joints):
        self.marked[ids], self._wanted[ids] = True, joints

    def flush(self):
        if len(ids := self.marked.nonzero().flatten()):
            super().place(ids, self._wanted[ids])
            self.marked[ids] = False


class HumanoidVerseMock(Task):
    """And holosoma: other names, actions in a dict, a flush after the reset, and clipped groups."""

    num_actions, get_observations = lacking("num_actions"), lacking("get_observations")
    dim_actions = JOINTS

    def __init__(self, noise=0.0):
        super().__init__(LateSprings, noise)

    def step(self, actor_state):
        self.advance(actor_state["actions"])
        self.reset_envs_idx(self.reset_buf.nonzero().flatten())
        self.engine.flush()
        self._compute_observations()
        self.last_actions[:] = self.actions
        for name, group in self.obs_buf_dict.items():
            self.obs_buf_dict[name] = torch.clip(group, -0.9, 0.9)
        return self.obs_buf_dict, self.rew_buf, self.reset_buf, self.extras

    def reset_envs_idx(self, env_ids):
        if len(env_ids):
            self.restart(env_ids)
            self.extras["time_outs"] = self.time_out_buf

    def _compute_observations(self):
        self.obs_buf = self.stacked()
        self.obs_buf_dict = {"policy": self.obs_buf, "critic_obs": self.height[:, None].clone()}

    def reset_all(self):
        self.episodes.zero_()
        self.reset_envs_idx(self.all_rows())
        self.engine.flush()
        return self.step({"actions": torch.zeros_like(self.actions)})[0]

    oracle_reset = reset_all

    def oracle_step(self, actions):
        return self.step({"actions": actions})[0]["policy"]


class LeggedLabMock(Task):
    """``reset`` takes rows, the pass returns both groups, and the getter calls it."""

    def step(self, actions):
        self.advance(actions)
        self.reset(self.reset_buf.nonzero().flatten())
        actor, critic = self.compute_observations()
        self.last_actions[:] = self.actions
        self.extras["observations"] = {"critic": critic}
        return actor, self.rew_buf, self.reset_buf, self.extras

    def reset(self, env_ids):
        if len(env_ids):
            self.restart(env_ids)
            self.extras["time_outs"] = self.time_out_buf

    def compute_observations(self):
        self.obs_buf = self.stacked()
        return self.obs_buf.clip(-0.9, 0.9), self.height[:, None].clone()

    def get_observations(self):
        actor, critic = self.compute_observations()
        return actor, self.extras | {"observations": {"critic": critic}}

    def oracle_reset(self):
        self.reset(self.all_rows())
        self.get_observations()


class ProtoMotionsMock(Task):
    """It never resets by itself, has no spaces, and returns ``dones`` and then ``terminated``."""

    num_actions = lacking("num_actions")
    gymvec_profile = Profile(
        action_space=ACTIONS,
        observe="compute_observations",
        read_observation=lambda env: {"policy": env.obs_buf},
        step=lambda env, actions: _with_both_flags(*env.step(actions)),
    )

    def step(self, actions):
        self.advance(actions)
        self.compute_observations()
        self.last_actions[:] = self.actions
        terminated = self.reset_buf & ~self.time_out_buf
        return {"policy": self.obs_buf}, self.rew_buf, self.reset_buf, terminated, self.extras

    def compute_observations(self, env_ids=None):
        env_ids = self.all_rows() if env_ids is None else env_ids
        self.obs_buf = self.obs_buf.index_copy(0, env_ids, self.stacked()[env_ids])

    def reset(self, env_ids=None):
        env_ids = self.all_rows() if env_ids is None else env_ids
        self.restart(env_ids)
        self.compute_observations(env_ids)
        return {"policy": self.obs_buf}, {"episode": self.extras.pop("episode")}


def _with_both_flags(obs, reward, dones, terminated, extras):
    return obs, reward, terminated, dones & ~terminated, extras


class HistoryWrapperMock:
    """An old-style wrapper: it forwards attributes, and adds the frame before to the groups."""

    def __init__(self, noise=0.0):
        self.__dict__.update(env=Plain(noise=noise), before=torch.zeros(ROWS, 2 * (2 * JOINTS + 1)))

    def __getattr__(self, name):
        return getattr(self.env, name)

    def with_history(self, obs):
        history, self.before = torch.cat([self.before, obs], dim=1), obs.clone()
        return {"policy": obs, "history": history}

    def get_observations(self):
        return self.with_history(self.env.obs_buf)

    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return self.with_history(obs), *rest

    def reset(self):
        return self.with_history(self.env.reset())


class Scales(Plain):
    def after_pass(self, obs):
        return obs * 2


class ClampsEachColumn(Plain):
    """It bites only once a row has crouched."""

    limits = torch.full((2 * (2 * JOINTS + 1),), 0.8)

    def after_pass(self, obs):
        return _clamped(obs)


def _clamped(obs):
    limits = ClampsEachColumn.limits.to(obs.device)
    return obs.clamp(-limits, limits)


class RefreshesAfterReset(Plain):
    def after_reset(self):
        self.speed = 2 * self.dof_pos[:, :1]

    def stacked(self):
        return super().stacked() + getattr(self, "speed", 0)


class RefreshesAndSkips(RefreshesAfterReset):
    def reset_ended(self):
        if self.reset_buf.any():
            super().reset_ended()


class OwnNames(Plain):
    reset_idx, compute_observations = lacking("reset_idx"), lacking("compute_observations")

    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf
        self.respawn(self.reset_buf.nonzero().flatten())
        obs = self.sense()
        self.last_actions[:] = self.actions
        return obs, self.rew_buf, self.reset_buf, self.extras

    def respawn(self, rows):
        Plain.reset_idx(self, rows)

    def sense(self):
        self.obs_buf = self.stacked()
        return self.obs_buf

    def reset(self):
        self.episodes.zero_()
        self.respawn(self.all_rows())
        return self.sense()


class OtherOrder(Plain):
    def step(self, actions):
        obs, reward, dones, extras = super().step(actions)
        return obs, dones & ~self.time_out_buf, self.time_out_buf, reward, extras


class OtherFullReset(Plain):
    reset, begin = lacking("reset"), Plain.reset
    oracle_reset = begin


class OtherActionCount(ByMask):
    num_actions = lacking("num_actions")


class OtherBuffer(Plain):
    get_observations = lacking("get_observations")

    def __init__(self, noise=0.0):
        super().__init__(noise=noise)
        self.frames, self.obs_buf = self.obs_buf, None

    def restart(self, ids):
        self.obs_buf = self.frames
        super().restart(ids)
        self.frames, self.obs_buf = self.obs_buf, None

    def compute_observations(self):
        self.obs_buf = self.frames
        self.frames, self.obs_buf = self.stacked(), None

    def after_pass(self, obs):
        return self.frames


class ObservesTwice(Plain):
    def after_reset(self):
        pass

    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf
        self.reset_ended()
        self.observe_both()
        self.last_actions[:] = self.actions
        return self.obs_buf, self.rew_buf, self.reset_buf, self.extras

    def observe_both(self):
        self.compute_observations()
        self.compute_observations()


def _reordered(obs, terminated, truncated, reward, extras):
    return obs, reward, terminated, truncated, extras


#: A task, the field that its refusal names, and the profile that follows that advice.
REMEDIES = {
    Scales: ("postprocess", Profile(postprocess=lambda obs: obs * 2)),
    ClampsEachColumn: ("postprocess", Profile(postprocess=_clamped)),
    RefreshesAfterReset: ("after_reset", Profile(after_reset=lambda env: env.after_reset())),
    RefreshesAndSkips: ("after_reset", Profile(after_reset=lambda env: env.after_reset())),
    OwnNames: ("reset_rows", Profile(reset_rows="respawn", observe="sense")),
    OtherOrder: ("step", Profile(step=lambda env, actions: _reordered(*env.step(actions)))),
    OtherFullReset: ("reset", Profile(reset=lambda env: env.begin())),
    OtherActionCount: ("action_space", Profile(action_space=ACTIONS)),
    OtherBuffer: ("read_observation", Profile(read_observation=lambda env: env.frames)),
    ObservesTwice: ("observe", Profile(observe="observe_both")),
}
