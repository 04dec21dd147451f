"""The bare step with only the tensor work that a mode needs: no exact layer can take less.

Nothing here is checked, found anew or taken back, so these runs are wrong. They are only timed.
"""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.staggered import Driver
from gymvec_compat.arrays.trees import copy_tree
from gymvec_compat.simulators.isaaclab.scene import task_scope
from gymvec_compat.simulators.isaaclab.task import EPISODE_MANAGERS
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.state.tensors import address_of, versions_of


def isaac_lab_floors(env: Any, actions: torch.Tensor) -> dict[str, Driver]:
    terms, written = env.command_manager._terms.values(), _written_by_a_step(env, actions)

    def look(ids: torch.Tensor) -> None:
        for term in terms:
            term._update_command()
        env.observation_manager.compute()

    def keep_ended_rows(ids: torch.Tensor) -> None:
        ids = ids.long()
        for each in written:
            each.index_copy_(0, ids, each.index_select(0, ids))

    def observe_again(ids: torch.Tensor) -> None:
        env.command_manager.compute(dt=0.0)
        env.observation_manager.compute()

    work = {"SameStep": look, "NextStep": keep_ended_rows, "Disabled": observe_again}
    return {f"floor of {mode}": _with_copies(env, actions, each) for mode, each in work.items()}


def mjlab_floors(env: Any, actions: torch.Tensor) -> dict[str, Driver]:
    def look(ids: torch.Tensor) -> None:
        env.sim.forward()
        for term in env.command_manager._terms.values():
            term._update_command()
        env.sim.sense()
        env.observation_manager.compute(update_history=True)

    return {"floor of SameStep": _with_copies(env, actions, look)}


def _with_copies(env: Any, actions: torch.Tensor, before_reset: Callable[[Any], None]) -> Driver:
    """The caller's actions are never changed, and the results are the caller's to keep."""
    reset = env._reset_idx
    hooks = Hooks([(env, "_reset_idx", lambda ids: (before_reset(ids), reset(ids)))])

    def step() -> None:
        with hooks:
            copy_tree(env.step(actions.clone())[:4])

    return Driver(env.reset, step)


def _written_by_a_step(env: Any, actions: torch.Tensor) -> list[torch.Tensor]:
    """The per-row tensors that a filler step would change in place, each once."""
    scope = task_scope(env, EPISODE_MANAGERS)
    env.reset()
    env.step(actions)
    tensors = [each for each in scope.find().tensors if each.shape[:1] == (env.num_envs,)]
    before = versions_of(tensors)
    env.step(actions)
    changes = zip(tensors, before, versions_of(tensors), strict=True)
    return list({address_of(each): each for each, old, new in changes if old != new}.values())
