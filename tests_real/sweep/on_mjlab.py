"""mjlab's ids. Its robots ship with it, so only a motion to track has to be made up."""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from tests_real.sweep import oracle

NAME, PACKAGE = "mjlab", "mjlab"
_FIRST = "Mjlab-Cartpole-Balance"
_FRAMES = 200


def ids():
    import mjlab.tasks.registry

    return list(mjlab.tasks.registry.list_tasks())


def warm_up():
    """Do the imports and load the kernels that most tasks share, once for all forks."""
    with closing(build(_FIRST, config(_FIRST)[0])) as env:
        oracle.measure_time_limit(env)


def env_class(task_id):
    from mjlab.envs import ManagerBasedRlEnv

    return ManagerBasedRlEnv


def config(task_id):
    """The config, and the changes that were made to it."""
    from mjlab.tasks.registry import load_env_cfg

    cfg, changes = load_env_cfg(task_id), []
    cfg.scene.num_envs, cfg.seed = oracle.ROWS, 0
    if generator := getattr(cfg.scene.terrain, "terrain_generator", None):
        generator.num_rows, generator.num_cols, generator.border_width = 3, 2, 2.0
        cfg.sim.nconmax = 256
        changes.append("small terrain")
    if "motion" in cfg.commands:
        changes.append("stand-in motion")
    return cfg, changes


def build(task_id, cfg):
    with tempfile.TemporaryDirectory() as folder:
        if motion := cfg.commands.get("motion"):
            motion.motion_file = str(Path(folder) / "motion.npz")
            np.savez(motion.motion_file, **_swaying(cfg.scene.entities[motion.entity_name]))
        return env_class(task_id)(cfg, "cpu")


def _swaying(robot_cfg):
    """The robot's own pose, with its joints moving a little so that no two frames are equal."""
    import mujoco

    model = robot_cfg.build().spec.compile()
    data, frames = mujoco.MjData(model), []
    for frame in range(_FRAMES):
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.qpos[7:] += 0.05 * np.sin(frame / 10)
        mujoco.mj_kinematics(model, data)
        frames.append((data.qpos[7:].copy(), data.xpos[1:].copy(), data.xquat[1:].copy()))
    joints, positions, rotations = map(np.stack, zip(*frames, strict=True))
    return {
        "joint_pos": joints,
        "joint_vel": np.zeros_like(joints),
        "body_pos_w": positions,
        "body_quat_w": rotations,
        "body_lin_vel_w": np.zeros_like(positions),
        "body_ang_vel_w": np.zeros_like(positions),
    }
