"""Steps with only the tensor work that a mode needs: no exact layer can take less.

Each is written for one task. It knows where that task keeps its state and checks nothing, so it is
only timed.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.staggered import Driver
from gymvec_compat.arrays.trees import copy_tree
from gymvec_compat.simulators.isaaclab.scene import task_scope
from gymvec_compat.simulators.isaaclab.task import EPISODE_MANAGERS
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.state.tensors import address_of, versions_of


class Go2Floors:
    """For a usual step of flat Go2, in which no push and no new command is due."""

    def __init__(self, env: Any, actions: torch.Tensor) -> None:
        self._env, self._actions = env, actions
        self._bare_step, self._reset_rows = env.step, env._reset_idx
        (self._command,) = env.command_manager._terms.values()
        env.reset()
        self._of_episodes = _written_by(env, functools.partial(env.step, actions))
        self._of_commands = _written_by(env, self._update_command)
        self._ended: torch.Tensor | None = None
        self._saved: list[torch.Tensor] = []
        self._final_obs = self._draws = torch.zeros(0)

    def drivers(self) -> dict[str, Driver]:
        def reset() -> None:
            self._ended = None
            self._env.reset()

        def same_step() -> None:
            if "final_obs" in self.same_step(self._actions)[-1]:
                self._copy_log()

        steps = {"SameStep": same_step, "NextStep": self._next_step, "Disabled": self._disabled}
        return {f"floor of {mode}": Driver(reset, step) for mode, step in steps.items()}

    def same_step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        self._ended, info = None, dict(self._env.extras)
        obs, reward, terminated, truncated = self._step(actions, self._look_and_reset)
        if self._ended is not None:
            info["final_obs"] = obs["policy"].index_copy(0, self._ended, self._final_obs)
            info["_final_obs"] = terminated | truncated
        return obs, reward, terminated, truncated, info

    def _look_and_reset(self, ids: torch.Tensor) -> None:
        env, command, self._ended = self._env, self._command, ids.long()
        timers = [command.time_left, *env.event_manager._interval_term_time_left]
        torch.stack(timers).min().item()  # Tells whether the step is a usual one.
        draws, before = torch.get_rng_state(), command.command.clone()
        command._update_command()
        self._final_obs = env.observation_manager.compute()["policy"].index_select(0, self._ended)
        command.command.copy_(before)
        torch.set_rng_state(draws)
        self._reset_rows(ids)

    def _next_step(self) -> None:
        filler, self._ended = self._ended, None
        if filler is None:
            self._step(self._actions, self._save)
            return

        def reset_late(_: torch.Tensor) -> None:
            ended = self._env.reset_buf.index_fill(0, filler, False).nonzero()[:, 0]
            self._put_back_and_reset(filler)
            self._save(ended)

        for result in self._step(self._actions.index_fill(0, filler, 0.0), reset_late)[1:]:
            result.index_fill_(0, filler, 0)
        self._copy_log()

    def _disabled(self) -> None:
        env, self._ended = self._env, None
        shown = self._step(self._actions, self._save)[0]["policy"]
        if (ids := self._ended) is None:
            return
        self._put_back_and_reset(ids)
        env.sim.forward()
        others = [each.clone() for each in self._of_commands]
        self._update_command()
        for live, before in zip(self._of_commands, others, strict=True):
            live.copy_(before.index_copy_(0, ids, live.index_select(0, ids)))
        torch.set_rng_state(self._draws)
        shown.index_copy(0, ids, env.observation_manager.compute()["policy"].index_select(0, ids))
        self._copy_log()

    def _step(self, actions: torch.Tensor, reset: Callable[[torch.Tensor], None]) -> Any:
        """The caller's actions are never changed, and the results are the caller's to keep."""
        self._draws = torch.get_rng_state()  # A masked reset repeats the noise of the last pass.
        with Hooks([(self._env, "_reset_idx", reset)]):
            return copy_tree(self._bare_step(actions.clone())[:4])

    def _save(self, ids: torch.Tensor) -> None:
        self._ended = ids = ids.long()
        self._saved = [each.index_select(0, ids) for each in self._of_episodes]

    def _put_back_and_reset(self, ids: torch.Tensor) -> None:
        for live, saved in zip(self._of_episodes, self._saved, strict=True):
            live.index_copy_(0, ids, saved)
        self._reset_rows(ids.int())

    def _update_command(self) -> None:
        self._command._update_metrics()
        self._command.time_left -= self._env.step_dt
        self._command._update_command()

    def _copy_log(self) -> None:
        log = self._env.extras["log"].values()
        torch.stack([each for each in log if torch.is_tensor(each)]).unbind()


def go1_floors(env: Any, actions: torch.Tensor) -> dict[str, Driver]:
    """mjlab's. It leaves out all that takes the look back."""
    reset = env._reset_idx

    def look_and_reset(ids: torch.Tensor) -> None:
        env.sim.forward()
        for term in env.command_manager._terms.values():
            term._update_command()
        env.sim.sense()
        env.observation_manager.compute(update_history=True)
        reset(ids)

    def step() -> None:
        with Hooks([(env, "_reset_idx", look_and_reset)]):
            copy_tree(env.step(actions.clone())[:4])

    return {"floor of SameStep": Driver(env.reset, step)}


def _written_by(env: Any, call: Callable[[], object]) -> list[torch.Tensor]:
    """The per-row tensors that ``call`` changes in place, each once."""
    call()
    held = task_scope(env, EPISODE_MANAGERS).find().tensors
    tensors = [each for each in held if each.shape[:1] == (env.num_envs,)]
    before = versions_of(tensors)
    call()
    changes = reversed([*zip(tensors, before, versions_of(tensors), strict=True)])
    return list({address_of(each): each for each, old, new in changes if old != new}.values())
