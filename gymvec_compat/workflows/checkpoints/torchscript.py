"""An exported ``policy.pt``, which has its normaliser inside."""

from collections.abc import Mapping
from typing import Any

import torch

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task, clipped


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    module = checkpoint.contents.to(task.device).eval()
    # An export keeps one robot's recurrent state, as (layers, 1, size).
    memory = [name for name in ("hidden_state", "cell_state") if hasattr(module, name)]
    for name in memory:
        setattr(module, name, getattr(module, name).repeat(1, task.envs.num_envs, 1))
    groups = _input_groups(cfg, task.first_obs)
    takes_images_apart = len(module.forward.schema.arguments) == 3

    def act(obs: Tree) -> torch.Tensor:
        parts = [obs[name] for name in groups] or [obs]
        if takes_images_apart:
            vectors = [part for part in parts if part.ndim == 2] or [parts[0].flatten(1)[:, :0]]
            actions = module(torch.cat(vectors, dim=-1), [p for p in parts if p.ndim != 2])
        else:
            actions = module(torch.cat(parts, dim=-1))
        return clipped(actions, cfg.get("clip_actions"))

    def reset(rows: torch.Tensor) -> None:
        for name in memory:
            getattr(module, name).masked_fill_(rows[:, None], 0.0)

    return LoadedPolicy(act, reset)


def _input_groups(cfg: dict[str, Any], obs: Tree) -> list[str]:
    """Those that the run's config names, or else the policy's own. Empty without groups."""
    if not isinstance(obs, Mapping):
        return []
    named = cfg.get("obs_groups") or {}
    own = next((name for name in ("actor", "policy") if name in obs), "policy")
    return list(named.get("student") or named.get("actor") or [own])
