"""Interval events and commands that write to the simulation, on Go2, a stand-in robot.

Each change is made to a built env, in a fork. The tests suit every engine.
"""

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv, mdp
from isaaclab.managers import (
    CommandTerm,
    CommandTermCfg,
    EventTermCfg,
    ObservationTermCfg,
    SceneEntityCfg,
)

import gymvec_compat
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import assert_finals, assert_is_the_bare_run
from tests_real.robots.isaaclab.tasks import GO2, config
from tests_real.robots.runs import play

STEPS = 6
total = 0


def body_states(env):
    """What the engine has to work out anew after a write."""
    data = env.scene["robot"].data
    parts = (data.body_link_pose_w, data.body_com_vel_w, data.body_mass)
    return torch.cat([*(part.torch.flatten(1) for part in parts), env.level], dim=1)


def do_nothing(env, env_ids):
    pass


def build(*overrides):
    cfg = config(GO2, overrides=overrides)
    cfg.observations.policy.bodies = ObservationTermCfg(body_states)
    interval = cfg.events.push_robot.interval_range_s
    cfg.events.own = EventTermCfg(do_nothing, mode="interval", interval_range_s=interval)

    class Task(ManagerBasedRLEnv):
        def load_managers(self):
            self.level = torch.zeros(self.num_envs, 1)
            super().load_managers()

    env = Task(cfg)
    play(lambda: env, steps=2)  # Or every fork would load the kernels again.
    return env


def event(function, is_global_time=False, **params):
    """It is due in every step, and so in each episode's last."""

    def change(env):
        cfg = env.event_manager.get_term_cfg("own")
        cfg.interval_range_s, cfg.params = (env.step_dt / 2,) * 2, params
        cfg.func = function(cfg, env) if isinstance(function, type) else function
        if is_global_time:
            cfg.is_global_time = True
            env.event_manager._interval_term_time_left[-1] = torch.zeros(1)

    return change


def spin_joints(env, env_ids):
    robot = env.scene["robot"]
    speeds = 5 * torch.rand_like(robot.data.joint_vel.torch[env_ids])
    robot.write_joint_velocity_to_sim_index(velocity=speeds, env_ids=env_ids)


def raise_all_rows(env, env_ids):
    """Ignores its ids, as Forge's event does."""
    env.level = env.level + torch.rand(env.num_envs, 1)


def for_running_rows(env):
    """Only the row that goes on for longest is due, so no ended row's timer tells."""
    env.event_manager.get_term_cfg("own").func = raise_all_rows
    env.event_manager.get_term_cfg("own").interval_range_s = (99, 99)


def counter():
    calls, sums = 0, torch.zeros(1)

    def count(env, env_ids):
        global total
        nonlocal calls
        calls, total = calls + 1, total + 1
        env.level[env_ids] = sums.add_(1) + calls + total

    return count


def retune(env, env_ids):
    """Changes a config, and another manager's tensor."""
    env.reward_manager.get_term_cfg("track_lin_vel_xy_exp").weight += 1
    env.command_manager.get_term("base_velocity").vel_command_b[env_ids] += 0.1


class Clip(CommandTerm):
    """As in motion tracking: at the end of its clip, a row is put on a random frame of it."""

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.frame = torch.zeros(self.num_envs, dtype=torch.long)

    @property
    def command(self):
        return self.frame[:, None]

    def _update_metrics(self):
        pass

    def _update_command(self):
        self.frame += 1
        if len(ids := (self.frame >= 2).nonzero()[:, 0]):
            self._resample_command(ids)

    def _resample_command(self, env_ids):
        robot, ids = self._env.scene["robot"], torch.arange(self.num_envs)[env_ids]
        self.frame[ids] = torch.randint(2, ids.shape)
        pose = robot.data.root_link_pose_w.torch[ids]
        pose[:, 2] += 0.1 * torch.rand(len(ids))
        joints = robot.data.default_joint_pos.torch[ids] + 0.1 * torch.rand(len(ids), 12)
        robot.write_root_link_pose_to_sim_index(root_pose=pose, env_ids=ids)
        robot.write_joint_position_to_sim_index(position=joints, env_ids=ids)


def command(cls):
    def change(env):
        cfg = CommandTermCfg(class_type=cls, resampling_time_range=(99.0, 99.0))
        env.command_manager._terms["own"] = cls(cfg, env)

    return change


def robot_cfg(env, **names):
    cfg = SceneEntityCfg("robot", **names)
    cfg.resolve(env.scene)
    return cfg


def heavier(env):
    params = {"mass_distribution_params": (1.0, 2.0), "operation": "scale"}
    event(mdp.randomize_rigid_body_mass, asset_cfg=robot_cfg(env), **params)(env)


CHANGES = {
    "joint speeds": event(spin_joints),
    "a push on global time": event(
        lambda env, _: mdp.push_by_setting_velocity(env, torch.arange(4), {"x": (1, 2)}), True
    ),
    "masses": heavier,
    "a closure and a global": event(counter()),
    "a config and another manager": event(retune),
    "motion tracking": command(Clip),
    # These two show only in later steps, where a trial that is not taken back would.
    "forces": event(mdp.apply_external_force_torque, force_range=(1, 9), torque_range=(0, 1)),
    "gravity": event(
        mdp.randomize_physics_scene_gravity,
        True,
        gravity_distribution_params=([0, 0, 0], [1, 1, 1]),
        operation="add",
    ),
}


def played(env, change, converts=True, before_step=None, **options):
    def run():
        change(env)
        make = (lambda: gymvec_compat.wrap(env, **options)) if converts else lambda: env
        return play(make, STEPS, replays=not converts, before_step=before_step)

    return forked(run)


def assert_exact(env, change, before_step=None):
    ours, bare = (played(env, change, converts, before_step) for converts in (True, False))
    assert_finals(ours, bare)
    assert_is_the_bare_run(ours, bare)


class UpdateTests:
    """A subclass's module provides the fixture ``env``."""

    @pytest.mark.parametrize("name", CHANGES)
    def test_final_observations_are_the_oracles_and_the_run_is_the_bare_one(self, env, name):
        assert_exact(env, CHANGES[name])

    def test_an_event_that_is_due_for_a_running_row_can_reach_all_rows(self, env):
        def make_due(env, step):
            env.event_manager._interval_term_time_left[-1][3] = 0

        assert_exact(env, for_running_rows, make_due)

    def test_the_stock_push_alone(self, env):
        def remove_own_event(env):
            manager = env.event_manager
            names, cfgs = manager._mode_term_names, manager._mode_term_cfgs
            for each in (names["interval"], cfgs["interval"], manager._interval_term_time_left):
                each.pop()

        def push_in_turn(env, step):
            """On steps with an ending, the push hits an ended row, a running one, and both."""
            timer = env.event_manager._interval_term_time_left[0].fill_(99)
            timer[{1: [0], 3: [3], 4: [0, 3]}.get(step, [])] = 0

        assert_exact(env, remove_own_event, push_in_turn)
