"""The actor in a ``model_*.pt`` of Isaac Lab's PPO for TorchRL."""

from types import SimpleNamespace
from typing import Any

import torch
from isaaclab_rl.torchrl import IsaacLabTorchRLWrapper, make_actor
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task, clipped


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    env = IsaacLabTorchRLWrapper(task.single_agent_env, clip_actions=cfg["clip_actions"])
    env.is_closed = True  # Or collecting it would close the task.
    actor = make_actor(env, SimpleNamespace(**cfg)).to(task.device).eval()
    actor.load_state_dict(checkpoint.contents)

    def act(obs: Any) -> torch.Tensor:
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            return clipped(actor(TensorDict(obs, env.batch_size))["action"], cfg["clip_actions"])

    return LoadedPolicy(act)
