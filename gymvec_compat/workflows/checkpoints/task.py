"""The task, as a checkpoint's trainer saw it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import torch

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.settings import entries
from gymvec_compat.workflows.checkpoints.trust import require_trust


@dataclass
class LoadedPolicy:
    act: Callable[[Tree], Any]
    #: Clears the recurrent state of the rows in a mask.
    reset: Callable[[torch.Tensor], None] = do_nothing
    #: Whether it takes and gives dicts that are keyed by agent.
    is_multi_agent: bool = False

    def __call__(self, obs: Tree) -> Any:
        return self.act(obs)


class Task:
    """Trainers of one agent see a multi-agent task's observations and actions joined."""

    def __init__(
        self, task_id: str, envs: Any, native: Any, obs: Tree, trusted: Collection[str]
    ) -> None:
        self.id, self.envs, self.native, self._trusted = task_id, envs, native, trusted
        self.device: torch.device = envs.output_device
        self.is_multi_agent = hasattr(native, "possible_agents")
        self.first_obs = self._join(obs) if self.is_multi_agent else obs
        self.num_actions = gym.spaces.flatdim(envs.single_action_space)

    @cached_property
    def single_agent_env(self) -> Any:
        """For Isaac Lab's wrappers to take spaces from. It is never stepped."""
        if not self.is_multi_agent:
            return self.isaaclab_env
        from isaaclab.envs import multi_agent_to_single_agent

        joined = multi_agent_to_single_agent(self.native)
        joined._is_closed = True  # Or collecting it would close the task.
        return joined

    @property
    def isaaclab_env(self) -> Any:
        if not any(cls.__module__.startswith("isaaclab") for cls in type(self.native).__mro__):
            raise UnsupportedError(
                f"{self.id} is no task of Isaac Lab, whose commands write these checkpoints. Load "
                "the model in a module of your own, and pass --policy module:callable."
            )
        return self.native

    def agent_cfg(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The registered one, as a run would have saved it."""
        if type(self.native).__module__.startswith("mjlab"):
            from dataclasses import asdict

            from mjlab.tasks.registry import load_rl_cfg

            return asdict(load_rl_cfg(self.id))
        entry_point = checkpoint.run.agent_entry_point or f"{checkpoint.library}_cfg_entry_point"
        if entry_point not in gym.spec(self.id).kwargs:
            raise UnsupportedError(
                f"{checkpoint.path} has no params/agent.yaml, and {self.id} has no {entry_point}. "
                "Keep the checkpoint in its run's folder."
            )
        from isaaclab_tasks.utils import load_cfg_from_registry, resolve_presets

        cfg = resolve_presets(load_cfg_from_registry(self.id, entry_point))
        if checkpoint.library == "rsl_rl":
            from isaaclab_rl.rsl_rl import check_rsl_rl_version, handle_deprecated_rsl_rl_cfg

            cfg = handle_deprecated_rsl_rl_cfg(cfg, check_rsl_rl_version())
        return dict(cfg if isinstance(cfg, dict) else cfg.to_dict())

    def require_trust(self, checkpoint: Checkpoint, code: Iterable[str]) -> None:
        """``code`` is from ``agent.yaml``. What the task's own config has too is not the run's."""
        if code := [each for each in code if each not in self._trusted]:
            try:
                own = {
                    each for _, each in entries(self.agent_cfg(checkpoint)) if isinstance(each, str)
                }
            except UnsupportedError:
                own = set()
            require_trust(code, own, checkpoint.run.folder / "params" / "agent.yaml")

    def for_env(self, policy: LoadedPolicy) -> LoadedPolicy:
        if policy.is_multi_agent or not self.is_multi_agent:
            return policy
        return LoadedPolicy(lambda obs: self._split(policy(self._join(obs))), policy.reset)

    def _join(self, obs: Tree) -> Tree:
        return self.single_agent_env._convert_observations(obs)

    def _split(self, actions: Any) -> dict[str, torch.Tensor]:
        agents = self.native.possible_agents
        sizes = [gym.spaces.flatdim(self.native.action_spaces[agent]) for agent in agents]
        return dict(zip(agents, torch.split(torch.as_tensor(actions), sizes, dim=1), strict=True))


def clipped(actions: torch.Tensor, limit: float | None) -> torch.Tensor:
    return actions if limit is None else actions.clamp(-limit, limit)
