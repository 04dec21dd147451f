"""``ManagerBasedRLEnv``, and what its stock observation terms are known to write."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import takes_keyword
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.after_reset import Commands
from gymvec_compat.simulators.isaaclab.workflow import TESTED_VERSIONS, Workflow
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hook, do_nothing
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.rng import process_generators, torch_generators


class ManagerWorkflow(Workflow):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._compute = env.observation_manager.compute
        if not takes_keyword(self._compute, "update_history"):
            raise UnsupportedError(
                "This Isaac Lab is older than 2.2: its observation manager has no update_history. "
                f"Use a version that gymvec-compat is tested with: {TESTED_VERSIONS}."
            )
        self._stock_passes = StockPasses(env)
        self.commands = Commands(env) if env.command_manager.active_terms else None

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # The declared observations ignore each term's dtype, and their bounds ignore its scale.
        return None, self.env.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env.reward_manager, "compute"

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        def compute(update_history: bool = False) -> Tree:
            # The recorder manager has a pass of its own, which pushes no history.
            return run_pass(self.observe) if update_history else self._compute()

        return self.env.observation_manager, "compute", compute

    def observe(self) -> Tree:
        self.env.obs_buf = self._compute(update_history=True)
        return self.env.obs_buf

    def declare_pass(self) -> State | None:
        return self._stock_passes.declare()

    def last_method_before_own_final_obs(self) -> tuple[Any, str] | None:
        recorder = self.env.recorder_manager
        return (recorder, "record_post_step") if recorder.active_terms else None

    def look_ahead(self, observer: Observer, look: Callable[[], Any]) -> Any:
        if self.commands is None:
            return observer.look(look)
        return self.commands.preview(observer, look)

    def watches_episode_end(self) -> bool:
        return bool(
            self.env.recorder_manager.active_terms or self.env.curriculum_manager.active_terms
        )

    def end_episodes(self, ids: torch.Tensor) -> list[Hook]:
        recorder, curriculum = self.env.recorder_manager, self.env.curriculum_manager
        recorder.record_pre_reset(ids)
        curriculum.compute(env_ids=ids)
        return [(recorder, "record_pre_reset", do_nothing), (curriculum, "compute", do_nothing)]

    def reset_between_steps(self, ids: torch.Tensor) -> None:
        self.env.recorder_manager.record_pre_reset(ids)
        super().reset_between_steps(ids)
        self.env.recorder_manager.record_post_reset(ids)

    def catch_up(self, rows: Rows) -> None:
        if self.commands is not None:
            self.commands.update_rows(rows)


#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    "isaaclab.envs.mdp.observations",
    "isaaclab.envs.utils.io_descriptors",
    "isaaclab.utils.noise.noise_model",
)
_FUNCTION_TYPES = (types.FunctionType, str)
_BUFFER_TABLES = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
_BUFFER_CONSTANTS = ("_ALL_INDICES", "_max_len")


class StockPasses:
    """With stock terms only, a pass changes its history and delay buffers and nothing else."""

    def __init__(self, env: Any) -> None:
        manager = env.observation_manager
        self._env, self._manager, self._device = env, manager, resolve_device(env.device)
        is_patched = not vars(manager).keys().isdisjoint(("compute", "compute_group"))
        is_stock = type(manager).__module__ == "isaaclab.managers.observation_manager"
        self._is_stock_manager = is_stock and not is_patched
        tables = (getattr(manager, name, {}) for name in _BUFFER_TABLES)
        self._buffers = [
            vars(each) for table in tables for group in table.values() for each in group.values()
        ]
        # Isaac Lab 2's delay buffer keeps its frames in a history buffer.
        inner = (each.get("_circular_buffer") for each in self._buffers)
        self._buffers += [vars(each) for each in inner if each is not None]

    def declare(self) -> State | None:
        """Asked for each pass, since a curriculum can exchange a term."""
        if not self._is_stock_manager:
            return None
        draws = bool(self._buffers)
        for group in self._manager._group_obs_term_cfgs.values():
            for term in group:
                draws |= term.noise is not None
                has_stock_noise = term.noise is None or _is_stateless(term.noise.func)
                if term.modifiers or not has_stock_noise or not _is_stateless(term.func):
                    return None
        tensors = [
            value
            for buffer in self._buffers
            for name, value in buffer.items()
            if type(value) is torch.Tensor and name not in _BUFFER_CONSTANTS
        ]
        generators = torch_generators(self._device) if draws else ()
        if self._env.scene.sensors:  # reading one can run the task's own code
            generators = process_generators(self._device)
        dicts = [vars(self._env), vars(self._manager), *self._buffers]
        return State(dicts=dicts, tensors=tensors, generators=list(generators))


def _is_stateless(function: Any) -> bool:
    return isinstance(function, _FUNCTION_TYPES) and _is_stock_function(function)


@functools.lru_cache(maxsize=1024)
def _is_stock_function(function: Any) -> bool:
    """Judged by where its code lives, since a task's decorator can borrow a stock name."""
    if isinstance(function, str):  # Isaac Lab 3 names a function by its import path
        function = function._resolve()  # type: ignore[attr-defined]
    while isinstance(function, types.FunctionType):
        if function.__globals__.get("__name__") not in _STATELESS_MODULES:
            return False
        function = getattr(function, "__wrapped__", None)
    return function is None
