"""mjlab's stock robot tasks. The robots are the real models, which ship in its wheel."""

import tempfile
from pathlib import Path

import mujoco
import numpy as np
from mjlab.entity import Entity
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers.termination_manager import TerminationTermCfg
from mjlab.tasks.registry import load_env_cfg

from tests_real.robots import script
from tests_real.robots.runs import play

GO1, LIFT = "Mjlab-Velocity-Flat-Unitree-Go1", "Mjlab-Lift-Cube-Yam"
TRACKING = "Mjlab-Tracking-Flat-Unitree-G1"


def build(task, rows=4, configure=lambda cfg: None, clip_frames=16):
    """The default clip is so short that episodes run past its end, which teleports the robot."""
    cfg = load_env_cfg(task)
    cfg.scene.num_envs, cfg.seed = rows, 0
    step_dt = cfg.sim.mujoco.timestep * cfg.decimation
    script.shorten(cfg, step_dt, cfg.commands.values(), cfg.events.values())
    cfg.terminations["scripted_fall"] = TerminationTermCfg(func=script.has_fallen)
    if terrain := cfg.scene.terrain.terrain_generator:
        terrain.num_rows, terrain.num_cols, terrain.border_width = 3, 2, 2.0
        cfg.sim.nconmax = 256
    configure(cfg)
    with tempfile.TemporaryDirectory() as folder:
        if task == TRACKING:
            cfg.commands["motion"].motion_file = str(Path(folder) / "clip.npz")
            clip = _swaying(cfg.scene.entities["robot"], clip_frames)
            np.savez(cfg.commands["motion"].motion_file, **clip)
        env = ManagerBasedRlEnv(cfg, "cpu")
    play(lambda: env, steps=2)  # Or every fork would load the kernels again.
    return env


def _swaying(robot_cfg, frames):
    """A stand-in for a recorded motion: the robot sways about its first pose."""
    model = Entity(robot_cfg).spec.compile()
    data = mujoco.MjData(model)
    poses = []
    for frame in range(frames):
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.qpos[7:] += 0.05 * np.sin(0.3 * frame)
        mujoco.mj_kinematics(model, data)
        poses.append((data.qpos[7:].copy(), data.xpos[1:].copy(), data.xquat[1:].copy()))
    joints, positions, orientations = map(np.stack, zip(*poses, strict=True))
    return {
        "joint_pos": joints,
        "joint_vel": np.zeros_like(joints),
        "body_pos_w": positions,
        "body_quat_w": orientations,
        "body_lin_vel_w": np.zeros_like(positions),
        "body_ang_vel_w": np.zeros_like(positions),
    }
