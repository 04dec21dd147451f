"""Real Isaac Lab tasks, each with one feature that makes the final observation hard to get.

Only the Cartpole and Pendulum assets can be had offline, so the terms that robot tasks use are
added to their configs. ``Case`` makes a task bare or converted.
"""

import collections
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import torch
from isaaclab.envs import mdp, multi_agent_to_single_agent
from isaaclab.managers import (
    CurriculumTermCfg,
    EventTermCfg,
    ManagerTermBase,
    ObservationGroupCfg,
    ObservationTermCfg,
    SceneEntityCfg,
)
from isaaclab.sensors import ImuCfg
from isaaclab.utils import configclass
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv
from isaaclab_tasks.core.pendulum.pendulum_marl_env import PendulumMARLEnv
from isaaclab_tasks.utils import parse_env_cfg

import gymvec_compat
from tests_real.isaaclab.replay import run_bare
from tests_real.isaaclab.terms import (
    BIASED,
    GAUSSIAN,
    STEP_DT,
    both,
    command,
    direct_noise,
    filters,
    group_history,
    term_history,
    term_noise,
)

DIRECT, MANAGER = "Isaac-Cartpole-Direct", "Isaac-Cartpole"
CAMERA, MARL = "Isaac-Cartpole-Camera-Direct", "Isaac-Pendulum-MARL-Direct"
SHOWCASE = "IsaacContrib-Cartpole-Showcase-Direct"
NUM_ENVS = 4


@dataclass(frozen=True)
class Case:
    task: str
    configure: Callable = lambda cfg: None
    overrides: list = field(default_factory=list)
    #: A subclass of the task, in place of the registered one.
    cls: type | None = None
    #: Applied to the env that ``gym.make`` gives.
    convert: Callable = lambda env: env
    #: Whether commands or events are updated between a step's reset and its observation.
    updates_after_reset: bool = False
    #: Whether Disabled's later episodes are others than the oracle's, from other draws or because
    #: their first command update is left out.
    disabled_departs: bool = False

    def config(self, num_envs=NUM_ENVS, episode_steps=6, **changes):
        cfg = parse_env_cfg(self.task, device="cpu", num_envs=num_envs, overrides=self.overrides)
        cfg.seed = 0
        if episode_steps:
            cfg.episode_length_s = (episode_steps - 0.5) * cfg.sim.dt * cfg.decimation
        self.configure(cfg)
        for name, value in changes.items():
            setattr(cfg, name, value)
        return cfg

    def bare(self, **keywords):
        cfg = self.config(**keywords)
        return self.convert(self.cls(cfg) if self.cls else gym.make(self.task, cfg=cfg).unwrapped)

    def converted(self, mode="SameStep", config=None, **options):
        env = self.bare(**config or {})
        try:
            return gymvec_compat.wrap(env, autoreset_mode=mode, **options)
        except BaseException:
            env.close()
            raise


_warm_tasks = set()


def warm_up(case):
    """Load a task's kernels in this process, or every fork of it would load them again."""
    if case.task not in _warm_tasks:
        _warm_tasks.add(case.task)
        with closing(case.bare()) as env:
            run_bare(env, 4)


def delay(cfg):
    term = cfg.observations.policy.joint_vel_rel
    term.delay_min_lag, term.delay_max_lag, term.delay_hold_prob = 1, 3, 0.5


def stock_noise(cfg):
    cfg.observations.policy.enable_corruption = True
    cfg.observations.policy.joint_pos_rel.noise = GAUSSIAN.copy()


def more_groups(cfg):
    @configclass
    class Critic(ObservationGroupCfg):
        position = ObservationTermCfg(mdp.joint_pos, clip=(-0.1, 0.1), scale=5.0)
        action = ObservationTermCfg(mdp.last_action, history_length=2, flatten_history_dim=False)
        concatenate_terms = False

    cfg.observations.critic = Critic()


class RunningPeak(ManagerTermBase):
    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.peak, self.calls = torch.zeros(env.num_envs, 2), 0

    def reset(self, env_ids=None):
        self.peak[slice(None) if env_ids is None else env_ids] = 0

    def __call__(self, env):
        self.calls += 1
        self.peak = torch.maximum(self.peak, mdp.joint_vel(env).abs()) + 0.01
        return self.peak + self.calls


def class_term(cfg):
    cfg.observations.policy.peak = ObservationTermCfg(RunningPeak)


class UserTask(CartpoleEnv):
    """Keeps previous actions, a rolling buffer, a counter and two generators while it observes."""

    def __init__(self, cfg, **keywords):
        super().__init__(cfg, **keywords)
        self.previous_actions = torch.zeros(self.num_envs, 1)
        self.rolling = torch.zeros(self.num_envs, 3)
        self.passes, self.recent = 0, collections.deque([0], maxlen=2)
        self.numpy_generator, self.python_generator = np.random.default_rng(1), random.Random(1)
        self.episode_return = torch.zeros(self.num_envs)

    def _get_rewards(self):
        reward = super()._get_rewards()
        self.episode_return += reward
        return reward

    def _get_observations(self):
        obs = super()._get_observations()["policy"]
        self.rolling = torch.cat([self.rolling[:, 1:], obs[:, :1]], dim=1)
        change = self.actions - self.previous_actions
        self.previous_actions.copy_(self.actions)
        self.passes += 1
        self.recent.append(self.passes)
        draws = self.numpy_generator.random(), self.python_generator.random(), np.random.rand()
        shared = torch.tensor([[sum(self.recent), *draws]] * self.num_envs, dtype=torch.float32)
        self.extras = {"rolling": self.rolling, "log": self.extras.get("log", {})}
        return {"policy": torch.cat([obs, change, self.rolling], dim=1), "critic": shared}

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.extras["log"]["return"] = self.episode_return[env_ids].mean().item()
        for buffer in (self.rolling, self.previous_actions, self.actions, self.episode_return):
            buffer[env_ids] = 0


def stock_commands(cfg):
    span, timing = (-1.0, 1.0), {"resampling_time_range": (1.5 * STEP_DT, 4 * STEP_DT)}
    velocity, pose = mdp.UniformVelocityCommandCfg, mdp.UniformPoseCommandCfg
    commands = {
        "velocity": velocity(
            asset_name="robot",
            heading_command=True,
            rel_standing_envs=0.3,
            ranges=velocity.Ranges(span, span, span, span),
            **timing,
        ),
        "pose": pose(
            asset_name="robot", body_name="pole", ranges=pose.Ranges(*[span] * 6), **timing
        ),
    }
    cfg.commands = configclass(type("Commands", (), commands))()
    for name in commands:
        term = ObservationTermCfg(mdp.generated_commands, params={"command_name": name})
        setattr(cfg.observations.policy, name, term)


def push(env, env_ids):
    robot = env.scene["robot"]
    velocity = robot.data.joint_vel.torch[env_ids] + 0.5
    robot.write_joint_velocity_to_sim_index(velocity=velocity, env_ids=env_ids)


def pushes(every):
    def configure(cfg):
        interval = ((every - 0.5) * STEP_DT,) * 2
        cfg.events.push = EventTermCfg(push, mode="interval", interval_range_s=interval)

    return configure


def imu(cfg):
    cfg.scene.imu = ImuCfg(prim_path="{ENV_REGEX_NS}/Robot/pole")
    params = {"asset_cfg": SceneEntityCfg("imu")}
    cfg.observations.policy.spin = ObservationTermCfg(mdp.imu_ang_vel, params=params)


def raise_level(env, env_ids):
    """Reads the state in which an episode ended, as terrain curricula do."""
    env.levels = getattr(env, "levels", torch.zeros(env.num_envs))
    env.levels[env_ids] += env.scene["robot"].data.joint_pos.torch[env_ids, 1]
    return env.levels[env_ids].mean()


def curriculum(cfg):
    cfg.curriculum = configclass(
        type("Curriculum", (), {"level": CurriculumTermCfg(raise_level)})
    )()


def small_camera(cfg):
    cfg.scene.tiled_camera.width = cfg.scene.tiled_camera.height = 32


def showcase(preset):
    return Case(SHOWCASE, overrides=[f"presets={preset}"])


def agent_noise(cfg):
    cfg.observation_noise_model = {"cart": BIASED.copy(), "pendulum": None}


class OwnState(PendulumMARLEnv):
    def _get_states(self):
        return torch.cat([self.joint_vel, self.joint_pos], dim=1)


def six_states(cfg):
    cfg.state_space = 6


def joined_state(env):
    return multi_agent_to_single_agent(env, state_as_observation=True)


FEATURES = {
    "direct": Case(DIRECT),
    "manager-based": Case(MANAGER),
    "term history": Case(MANAGER, term_history),
    "group history": Case(MANAGER, group_history),
    "delay": Case(MANAGER, delay),
    "stateful modifiers": Case(MANAGER, filters),
    "stock noise": Case(MANAGER, stock_noise),
    "noise and biased noise": Case(MANAGER, term_noise),
    "noise models of a direct task": Case(DIRECT, direct_noise),
    "several groups, one not concatenated": Case(MANAGER, more_groups),
    "class-based term": Case(MANAGER, class_term),
    "direct task that keeps state": Case(DIRECT, cls=UserTask),
    "camera with a frame stack": Case(CAMERA, small_camera),
    "camera term": Case("Isaac-Cartpole-Camera", small_camera),
    "commands": Case(MANAGER, command(), updates_after_reset=True),
    "random commands, with noise": Case(
        MANAGER,
        both(command(spread=1.0), term_noise),
        updates_after_reset=True,
        disabled_departs=True,
    ),
    "stock velocity and pose commands": Case(
        MANAGER, stock_commands, updates_after_reset=True, disabled_departs=True
    ),
    "commands that write to the scene": Case(
        MANAGER,
        command(writes=True),
        updates_after_reset=True,
        disabled_departs=True,
    ),
    "interval events": Case(MANAGER, both(pushes(every=2), imu), updates_after_reset=True),
    "curriculum": Case(MANAGER, curriculum),
    "Dict observations, Discrete actions": showcase("dict_discrete"),
    "Tuple observations, MultiDiscrete actions": showcase("tuple_multidiscrete"),
    "Discrete observations": showcase("discrete_box"),
    "MultiDiscrete observations": showcase("multidiscrete_box"),
    "multi-agent": Case(MARL),
    "multi-agent with noise": Case(MARL, agent_noise),
    "multi-agent as one agent": Case(MARL, convert=multi_agent_to_single_agent),
    "multi-agent as one agent that sees the state": Case(
        MARL, six_states, cls=OwnState, convert=joined_state
    ),
}
