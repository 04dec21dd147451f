"""Isaac Lab's ids, and the least change that lets each start on a CPU with no download."""

import copy
import dataclasses
import importlib
import os
from contextlib import closing

import gymnasium as gym

from gymvec_compat.tasks.stand_ins import stand_in_asset_root
from tests_real.sweep import oracle
from tests_real.sweep.table import NEWTON_PRESET, REPLICATED

NAME, PACKAGE = "Isaac Lab", "isaaclab"
_REGISTERING_MODULES = (
    "isaaclab_tasks",
    "isaaclab_mimic.envs",
    "isaaclab_mimic.locomanipulation_sdg.envs",
    "isaaclab_contrib.custom_coupling.tasks",
)
#: Whose physics a task borrows if it has no Newton preset: with a floating base, and without.
_WALKER, _ARM = "Isaac-Velocity-Flat-UnitreeGo2", "IsaacContrib-Stack-Cube-Franka"
_NEWTON = ["physics=newton_mjwarp"]


def ids():
    root = stand_in_asset_root()
    os.environ["ISAACSIM_ASSET_ROOT"] = str(root)
    os.environ["NEWTON_ASSET_DIR"] = str(root / "Newton")
    for module in _REGISTERING_MODULES:
        importlib.import_module(module)
    return [name for name, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs]


def warm_up():
    """Do the imports and load the kernels that most tasks share, once for all forks."""
    with closing(build(_WALKER, config(_WALKER)[0])) as env:
        oracle.measure_time_limit(env)


def env_class(task_id):
    return gym.envs.registration.load_env_creator(gym.spec(task_id).entry_point)


def config(task_id):
    """The config, and the changes that were made to it."""
    cfg, changes = _load(task_id), []
    if not _is_newton(cfg):
        try:
            cfg = _load(task_id, _NEWTON)
            changes.append(NEWTON_PRESET)
        except (ValueError, SystemExit):
            walks = any(word in task_id for word in ("Velocity", "Navigation", "Humanoid"))
            cfg.sim.physics = copy.deepcopy(_load(_WALKER if walks else _ARM, _NEWTON).sim.physics)
            changes.append("borrowed physics")
    if not cfg.scene.replicate_physics:  # Without it, Newton finds no bodies for a sensor.
        cfg.scene.replicate_physics = True
        changes.append(REPLICATED)
    for part in list(parts(cfg)):
        if str(getattr(part, "usd_path", "")).startswith(os.environ["NEWTON_ASSET_DIR"]):
            changes.append("NEWTON_ASSET_DIR")
        if type(getattr(part, "renderer_cfg", None)).__name__ == "IsaacRtxRendererCfg":
            from isaaclab_newton.renderers import NewtonWarpRendererCfg

            part.renderer_cfg = NewtonWarpRendererCfg()
            changes.append("Newton's renderer")
        if generator := getattr(part, "terrain_generator", None):
            generator.num_rows, generator.num_cols, generator.border_width = 3, 2, 2.0
            changes.append("small terrain")
        if "buffer_size_per_group" in (params := getattr(part, "params", None) or {}):
            params.update(buffer_size_per_group=8, oversample_factor=1.0, diversity_feature=None)
            changes.append("small reset buffer")
        if hasattr(part, "oversample_factor") and hasattr(part, "buffer_size"):
            part.buffer_size, part.oversample_factor = 8, 2
            changes.append("small reset buffer")
    if hasattr(cfg, "terminations") and not any(
        getattr(term, "time_out", False) for term in parts(cfg.terminations)
    ):
        from isaaclab.envs import mdp
        from isaaclab.managers import TerminationTermCfg

        cfg.terminations.time_out = TerminationTermCfg(func=mdp.time_out, time_out=True)
        changes.append("time limit added")
    cfg.seed = 0
    return cfg, list(dict.fromkeys(changes))


def build(task_id, cfg):
    for part in parts(cfg):
        for value in vars(part).values():
            if isinstance(value, str) and value.startswith(("https://", "omniverse://")):
                raise FileNotFoundError(value)
    return gym.make(task_id, cfg=cfg, disable_env_checker=True).unwrapped


def parts(value):
    """Every config within a config."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from parts(each)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield value
        yield from parts(vars(value))


def _load(task_id, overrides=()):
    from isaaclab_tasks.utils import parse_env_cfg

    return parse_env_cfg(task_id, device="cpu", num_envs=oracle.ROWS, overrides=overrides)


def _is_newton(cfg):
    return type(cfg.sim.physics).__name__ == "NewtonCfg"
