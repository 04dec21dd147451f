"""A vector env written from scratch, with no oracle, and with a switch for each fault."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.testing import CheckFailed, check_vector_env
from tests.helpers import NEXT_STEP, SAME_STEP

#: ``counter`` is deterministic and shows its clock. ``walk`` starts at random and shows no clock.
#: ``noisy`` also draws on every step. All rows share one generator.
STYLES = ("counter", "walk", "noisy")


def report_of(make_env, **settings):
    try:
        return check_vector_env(make_env, **settings)
    except CheckFailed as failure:
        return failure.report


class Toy(VectorEnv):
    def __init__(self, mode, style="counter", fault=None, declared=None, limits=(4, 5, 7, 4)):
        self.mode, self.style, self.fault = mode, style, fault
        self.metadata = {"autoreset_mode": declared or mode}
        self.num_envs, self.limits = len(limits), np.array(limits)
        self.single_observation_space = spaces.Box(-1e3, 1e3, (3,))
        self.single_action_space = spaces.Box(0.0, 1.0, (1,))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.generator = np.random.default_rng(5)
        self.position, self.speed, self.previous = np.zeros((3, self.num_envs))
        self.clock = np.zeros(self.num_envs, dtype=int)
        self.waiting = np.zeros(self.num_envs, dtype=bool)
        self.buffer = np.zeros((self.num_envs, 3), dtype=np.float32)
        self.rewards = np.zeros(self.num_envs)
        self.old_info, self.was_seeded = {}, False

    def draw(self, count):
        if self.style == "counter":
            return np.zeros(count)
        source = np.random if self.fault == "draws from the global generator" else self.generator
        return source.uniform(-0.05, 0.05, count)

    def restart(self, rows):
        self.position[rows] = self.draw(rows.sum())
        self.previous[rows] = self.position[rows]
        self.speed, self.clock[rows] = np.where(rows, 0, self.speed), 0

    def observe(self):
        last = self.clock if self.style == "counter" else self.position - self.previous
        obs = np.stack([self.position, self.previous, last], axis=1).astype(np.float32)
        if self.fault == "reuses its observation":
            self.buffer[:] = obs
            return self.buffer
        return obs.astype(np.float64) if self.fault == "float64 observations" else obs

    def reset(self, *, seed=None, options=None):
        fault, mask = self.fault, (options or {}).get("reset_mask")
        is_ignored = fault == "ignores the seed" or (fault == "seeds once" and self.was_seeded)
        if seed is not None and not is_ignored:
            self.generator = np.random.default_rng(0 if fault == "always seeds 0" else seed)
            self.was_seeded = True
        if mask is None or fault == "mask resets all":
            self.restart(np.ones(self.num_envs, dtype=bool))
            self.waiting &= fault == "pending survives a full reset"
            return self.observe(), {}

        running = mask & ~self.waiting
        kept = self.position.copy(), self.previous.copy(), self.clock.copy()
        self.restart(mask & self.waiting if fault == "mask skips running rows" else mask)
        if fault == "mask keeps the clock":
            self.clock[running] = kept[2][running]
        if fault == "mask pushes all histories":
            self.previous[:] = self.position
        obs = self.observe()
        if fault == "mask stops all rows":
            self.speed[:] = 0
        if fault == "mask restarts all clocks":
            self.clock[:] = 0
        if fault == "mask cancels all pending":
            self.waiting[:] = False
        if fault != "pending survives a mask":
            self.waiting &= ~mask
        return obs, {}

    def step(self, actions):
        fault, before = self.fault, self.observe().copy()
        filler = self.waiting & (self.mode is NEXT_STEP)
        self.speed = self.speed + 0.3 + actions[:, 0]
        if self.style == "noisy":
            self.speed += self.draw(self.num_envs)
        self.previous[:] = self.position
        self.position += self.speed
        self.clock += 1
        reward = 1.0 + actions[:, 0].astype(float)
        ended = self.clock >= self.limits
        terminates = np.arange(self.num_envs) % 2 == 0
        terminated, truncated = ended & terminates, ended & ~terminates
        if fault == "clips the actions":
            actions[:] = 0.5

        if filler.any():
            self.restart(filler)
            reward[filler] *= fault == "rewards the reset step"
            terminated[filler] = False
            truncated[filler] &= fault == "flags the reset step"
            if fault == "filler leaks at once":
                self.position[filler] += 0.01 * actions[filler, 0]
            if fault == "filler leaks later":
                self.speed[filler] = actions[filler, 0]
        obs, info, ended = self.observe(), {}, terminated | truncated
        self.waiting = ended & (self.mode is not SAME_STEP)
        if self.mode is SAME_STEP and ended.any():
            obs, info = self.same_step_reset(before, obs.copy(), terminated, ended)
        elif fault == "stale final keys":
            info = self.old_info
        if fault == "shows the previous step at the end":
            obs[ended] = before[ended]
        if fault == "hands out its state":
            info = {"speed": self.speed} | info
        return obs, *self.spoil(reward, terminated, truncated), info

    def same_step_reset(self, before, final, terminated, ended):
        fault = self.fault
        self.restart(ended)
        if fault == "autoreset stops all rows":
            self.speed[:] = 0
        if fault == "autoreset keeps the history":
            self.previous[ended] = final[ended, 0]
        obs = final.copy() if fault == "returns the final observation" else self.observe()
        final = {
            "final is the reset observation": obs.copy(),
            "final is the previous observation": before,
            "final is wrong on time-outs": np.where(terminated[:, None], final, obs),
            "final skips a step": final + np.float32([0, 0, 1]),
            "final is zeros": np.zeros_like(final),
            "final has the wrong shape": final[:, :2],
            "final is float64": final.astype(np.float64),
        }.get(fault, final)
        mask = terminated.copy() if fault == "mask misses time-outs" else ended.copy()
        info = {
            "final_obs": final,
            "_final_obs": mask,
            "final_info": {},
            "_final_info": mask.copy(),
        }
        self.old_info = {} if fault == "no final keys" else info
        return obs, self.old_info

    def spoil(self, reward, terminated, truncated):
        if self.fault == "reuses its reward":
            self.rewards[:] = reward
            reward = self.rewards
        return {
            "column reward": (reward[:, None], terminated, truncated),
            "integer flags": (reward, terminated.astype(int), truncated),
            "scalar truncated": (reward, terminated, False),
            "four values": (reward, terminated | truncated),
        }.get(self.fault, (reward, terminated, truncated))
