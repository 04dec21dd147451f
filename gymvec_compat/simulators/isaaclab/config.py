"""From a registered id and ``make_vec``'s keywords to a config that can run in this process."""

import copy
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from gymvec_compat.core.options import suggestion
from gymvec_compat.errors import UnsupportedError


def task_config(
    task_id: str,
    *,
    num_envs: int,
    device: torch.device | None,
    seed: int | None,
    cfg: Any,
    overrides: Sequence[str] | None,
) -> Any:
    """A config of our own, so ``cfg`` stays as it is."""
    overrides = _checked_overrides(overrides, cfg)
    # make_vec passes 1 when num_envs is omitted, so 1 gives way to a size chosen elsewhere.
    has_size = cfg is not None or any("scene.num_envs=" in each for each in overrides)
    if cfg is None:
        cfg = _load(task_id, overrides)
    elif isinstance(cfg, type) or not (hasattr(cfg, "scene") and hasattr(cfg, "sim")):
        raise TypeError(
            f"cfg={cfg!r} is not an Isaac Lab env config. Pass an instance, such as "
            f"isaaclab_tasks.utils.parse_env_cfg({task_id!r})."
        )
    else:
        cfg = copy.deepcopy(cfg)
    if num_envs != 1 or not has_size:
        cfg.scene.num_envs = num_envs
    if device is not None:
        cfg.sim.device = str(device)
    elif not torch.cuda.is_available():
        cfg.sim.device = "cpu"
    if seed is not None:
        cfg.seed = seed
    return cfg


def check_can_start(task_id: str, cfg: Any) -> None:
    """Refuse if ``cfg`` needs a runtime that is not running. Resolves its automatic choices."""
    import isaaclab.app
    from isaaclab.sim import SimulationContext

    if SimulationContext.instance() is not None:
        raise UnsupportedError(
            f"Cannot make {task_id}: another Isaac Lab env is live, and a process can hold only "
            "one. Call close() on that env first."
        )
    if not hasattr(isaaclab.app, "validate_launch"):
        return  # Isaac Lab 2 cannot even be imported before Isaac Sim runs.
    from isaaclab.utils.version import has_kit

    scan, needs_kit_for = isaaclab.app.validate_launch(cfg, {"require_kit": has_kit()})
    missing = "" if has_kit() else " and ".join(needs_kit_for)
    if scan.has_ovrtx and "ovrtx" not in sys.modules:
        missing = "the OVRTX renderer"
    if scan.has_ovphysx_physics and importlib.util.find_spec("ovphysx") is None:
        missing = "PhysX, which comes with Isaac Sim or with the ovphysx package"
    if missing:
        raise UnsupportedError(
            f"{task_id} needs a runtime that is not running, for {missing}. make_vec never starts "
            "one. Make the env inside `with isaaclab.app.launch_simulation(cfg):`, or choose a "
            "backend that needs none, such as overrides=['physics=newton_mjwarp']."
        )


def _checked_overrides(overrides: Any, cfg: Any) -> list[str]:
    if overrides is None:
        return []
    if not isinstance(overrides, list | tuple) or not all(isinstance(o, str) for o in overrides):
        raise TypeError(
            f"overrides={overrides!r} is not a list of strings. Pass one such as "
            "['physics=newton_mjwarp', 'env.episode_length_s=2.0']."
        )
    if overrides and cfg is not None:
        raise ValueError(
            "overrides apply while a config is loaded, so they cannot be used beside cfg. Pass "
            "them to parse_env_cfg(), or change the config."
        )
    return list(overrides)


def _load(task_id: str, overrides: list[str]) -> Any:
    from isaaclab_tasks.utils import parse_env_cfg

    if not overrides:
        return parse_env_cfg(task_id)
    if "overrides" not in inspect.signature(parse_env_cfg).parameters:
        raise UnsupportedError("overrides need Isaac Lab 3. Change a config, and pass it as cfg.")
    try:
        cfg = parse_env_cfg(task_id, overrides=overrides)
    except (SystemExit, AttributeError) as error:  # Hydra exits on what it cannot apply
        raise ValueError(
            f"Isaac Lab could not apply overrides={overrides} ({error!r}). Each is a preset such "
            "as 'physics=newton_mjwarp', or a path such as 'env.episode_length_s=2.0'."
        ) from error
    # Isaac Lab adds a misspelt setting to the config, where nothing reads it.
    for override in overrides:
        *path, name = override.partition("=")[0].split(".")
        if path[:1] == ["env"] and name not in getattr(
            _follow(cfg, path[1:]), "__dataclass_fields__", [name]
        ):
            others = [each for each in overrides if each != override]
            settings = vars(_follow(parse_env_cfg(task_id, overrides=others), path[1:]))
            if name not in settings:
                hint = suggestion(name, settings) or " Check its spelling."
                raise ValueError(f"The override {override!r} names no setting of {task_id}.{hint}")
    return cfg


def _follow(cfg: Any, path: list[str]) -> Any:
    for name in path:
        cfg = cfg[name] if isinstance(cfg, Mapping) else getattr(cfg, name)
    return cfg


@contextmanager
def launched(cfg: Any) -> Iterator[None]:
    """Run whatever runtime ``cfg`` needs, such as Isaac Sim. For the command line only."""
    from isaaclab.app import launch_simulation

    with ExitStack() as stack:
        try:
            stack.enter_context(launch_simulation(cfg, {"device": cfg.sim.device}))
        except (ImportError, SystemExit) as error:
            raise UnsupportedError(
                f"Isaac Lab could not start the runtime that this task needs ({error!r}). Install "
                "it, or choose a backend that needs none: --override physics=newton_mjwarp."
            ) from error
        yield
