"""Building a task of UniLab's registry, whose stock entries get their settings from Hydra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.unilab import UniLabSimulator


def make(
    task_id: str,
    num_envs: int,
    device: torch.device | None,
    seed: int | None,
    cfg: Any,
    *,
    sim_backend: str | None = None,
    env_cfg_override: Mapping[str, Any] | None = None,
    render_mode: str | None = None,
) -> Any:
    from unilab.base import registry

    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"UniLab has no render_mode={render_mode!r}. Use 'rgb_array' or None.")
    backends = registry.list_registered_envs()[task_id]["available_backends"]
    backend = sim_backend or registry.find_available_sim_backend(task_id)
    if backend not in backends:
        raise ValueError(f"{task_id} has no sim_backend={backend!r}. Use one of {backends}.")
    cfg = task_config(task_id, backend, cfg, env_cfg_override)
    if seed is not None and hasattr(cfg, "seed"):
        cfg.seed = seed
    if device is not None and hasattr(cfg, "collector_tensor_device"):
        cfg.collector_tensor_device = str(device)
    cfg.validate()

    # The registry's own make() cannot be given a config.
    UniLabSimulator.layout.require(registry, ["_envs"])
    UniLabSimulator.layout.require(registry._envs[task_id], ["env_factory_dict"])
    factory = registry._envs[task_id].env_factory_dict[backend]
    env = factory(cfg, num_envs=num_envs, backend_type=backend)
    if device is not None and env.device != device:
        env.close()
        raise UnsupportedError(
            f"{task_id} keeps its tensors on {env.device} with sim_backend={backend!r}, not on "
            f"{device}. Leave device out; output_device chooses where results arrive."
        )
    env.render_mode = render_mode
    return env


def task_config(task_id: str, backend: str, cfg: Any, changes: Mapping[str, Any] | None) -> Any:
    """``cfg`` or else the registered config, with ``changes`` applied."""
    from unilab.base import registry
    from unilab.base.config_materialization import apply_cfg_overrides

    changes = changes or {}
    if cfg is None:
        cfg = registry.materialize_env_config(task_id)
        if hasattr(cfg, "observations") and cfg.scene is None and "scene" not in changes:
            apply_cfg_overrides(cfg, _stock_settings(task_id, backend))
    apply_cfg_overrides(cfg, changes)
    return cfg


def _stock_settings(task_id: str, backend: str) -> Any:
    """The task as UniLab's PPO script would set it up."""
    import hydra
    import unilab
    from omegaconf import OmegaConf
    from unilab.base.config_adapter import EnvConfigAdapter

    package = Path(unilab.__file__).parent
    configs = package / "conf" / "ppo"
    for path in sorted(configs.glob(f"task/*/{backend}.yaml")):
        if OmegaConf.select(OmegaConf.load(path), "training.task_name") != task_id:
            continue
        if hydra.core.global_hydra.GlobalHydra.instance().is_initialized():
            break
        with hydra.initialize_config_dir(str(configs), version_base=None):
            composed = hydra.compose("config", [f"task={path.parent.name}/{backend}"])
        return EnvConfigAdapter(composed, root_dir=package).build_task_env_cfg_override()
    raise UnsupportedError(
        f"{task_id} is registered without its settings, and UniLab's own for {backend!r} are "
        "missing, or out of reach while Hydra runs. Pass them as env_cfg_override=, or pass cfg=."
    )
