"""Isaac Lab's stock robot tasks, on stand-in robots.

The stand-ins are boxes with the real joint and body names, and small networks in place of the
trained ones. They exercise a task's logic, and say nothing of a real robot's dynamics.
"""

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from isaaclab.managers import CommandTermCfg, EventTermCfg, TerminationTermCfg
from isaaclab_tasks.utils import parse_env_cfg

from tests_real.robots import script
from tests_real.robots.runs import play

GO2, REACH = "Isaac-Velocity-Flat-UnitreeGo2", "Isaac-Reach-Franka"

#: Tasks with no preset for Newton, and a similar task whose physics each borrows.
_PHYSICS_OF = {
    "IsaacContrib-Velocity-Rough-AnymalC-Direct": "Isaac-Velocity-Rough-G1",
    "IsaacContrib-Navigation-Flat-AnymalC": "Isaac-Velocity-Flat-AnymalD",
    "IsaacContrib-Lift-Cube-Franka": "Isaac-Open-Drawer-Franka",
}


def config(task, rows=4, overrides=()):
    cfg = parse_env_cfg(task, device="cpu", num_envs=rows, overrides=list(overrides))
    cfg.seed = 0
    if task in _PHYSICS_OF:
        cfg.sim.physics = parse_env_cfg(_PHYSICS_OF[task], device="cpu").sim.physics
    commands, events = _terms(cfg, "commands", CommandTermCfg), _terms(cfg, "events", EventTermCfg)
    script.shorten(cfg, cfg.sim.dt * cfg.decimation, commands, events)
    if hasattr(cfg, "terminations"):
        cfg.terminations.scripted_fall = TerminationTermCfg(func=script.has_fallen)

    # At their stock sizes, these take minutes to fill.
    if terrain := getattr(getattr(cfg.scene, "terrain", None), "terrain_generator", None):
        terrain.num_rows, terrain.num_cols, terrain.border_width = 3, 2, 2.0
    if bank := getattr(cfg.events, "conditional_reset", None):
        bank.params["buffer_size_per_group"] = 4
    return cfg


def build(task, rows=4, overrides=()):
    cfg, cls = config(task, rows, overrides), load_env_creator(gym.spec(task).entry_point)
    env = (cls if hasattr(cfg, "terminations") else _with_falls(cls))(cfg)
    try:
        play(lambda: env, steps=2)  # Or every fork would load the kernels again.
    except BaseException:
        env.close()
        raise
    return env


def _terms(cfg, manager, kind):
    terms = getattr(cfg, manager, None)
    return [each for each in vars(terms).values() if isinstance(each, kind)] if terms else []


def _with_falls(direct_task):
    class WithFalls(direct_task):
        def _get_dones(self):
            terminated, truncated = super()._get_dones()
            return terminated | script.has_fallen(self), truncated

    return WithFalls
