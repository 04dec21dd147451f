"""Envs whose ``step`` resets ended rows with ``_reset_idx``."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, copy_info, merge_rows, select_rows
from gymvec_compat.arrays.rows import Rows, copy_rows, take_rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.simulators.isaac_style.base import (
    CODE_BETWEEN,
    UNSEEN_PASS,
    IsaacStyleSimulator,
    PassCall,
)
from gymvec_compat.simulators.isaac_style.calls import ResetCall, are_plain, same_calls
from gymvec_compat.simulators.isaac_style.results import FinalInfo, ResultBuffers
from gymvec_compat.state.extras import entries, without_logs
from gymvec_compat.state.journal import Gap
from gymvec_compat.state.observer import NEXT_STEP_OBSERVES_ONCE, rows_that_differ
from gymvec_compat.state.rng import GeneratorStates
from gymvec_compat.state.saved_rows import DeferredResets


@dataclass
class _Look:
    """What the passes that follow the reset gave without it."""

    calls: list[PassCall]
    obs: Tree
    draws: GeneratorStates
    #: How many passes the step had made by then, and what the last of them returned.
    passes_before: int
    obs_before: Tree
    #: Whether to see that nothing between the reset and the pass changes the observation.
    is_checked: bool
    just_after_reset: Tree = None


@dataclass
class _StepState:
    plan: ResetPlan
    #: The rows that are yet to be reset, whether or not the env names them.
    due: Rows | None
    #: The rows whose reset has run or has been put off.
    handled: torch.Tensor
    asked: list[ResetCall] = field(default_factory=list)
    #: Resets that wait for the pass, whose arguments the look needs.
    held: list[tuple[ResetCall, Callable[[], Any]]] = field(default_factory=list)
    look: _Look | None = None
    last_obs: Tree = None
    #: Whether code that the env runs between reset and pass was missed, by a look or a reset.
    missed_code: bool = False


class SameStepStyleSimulator(IsaacStyleSimulator):
    """Follows a reset plan inside the env's own ``step``, where that calls ``_reset_idx``.

    A row that the env does not name there is reset with those that it does, or else just before
    the observation pass.
    """

    remedy = NEXT_STEP_OBSERVES_ONCE

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._deferred = DeferredResets(self._observer.save_rows, even_untouched=True)
        self._deferred_calls: list[ResetCall] = []
        self._buffers = ResultBuffers(self._scope, self.num_envs)
        self._final_info = FinalInfo(self._buffers)
        self._state = _StepState(ResetPlan(), None, self._no_rows)
        self._is_stepping = self._has_filler_steps = False
        self._expects_masked_resets = True

        # What steps have shown:
        self._step_calls: list[PassCall] = []
        self._passes_before_reset = 0
        self._knows_arguments = not inspect.signature(self._native_pass).parameters
        self._arguments_vary = False
        self._step_prepares_pass: bool | None = None
        self._look_was_witnessed = False

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        self._has_filler_steps = mode is AutoresetMode.NEXT_STEP
        if not self._has_filler_steps:
            super().prepare_mode(mode, approximations)

    def expect_no_masked_resets(self) -> None:
        self._expects_masked_resets = False

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._is_stepping, self._deferred_calls = False, []
        self._deferred.clear()
        obs, info = super().full_reset(seed, options)
        if not self._outputs:
            self._knows_arguments = True  # no later pass will show them either
        if self._has_filler_steps:
            with self._inference_context():
                self._observer.learn_axes(self._repeat_passes)
        return obs, info

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        self._deferred.drop(rows)  # as with reset(), the step that ended them stands in full
        return self._reset_by_index(rows, seed, lambda: self._reset_late(rows))

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        cut = Rows.where(plan.cut) if plan.reset_ended and plan.cut is not None else None
        state = self._state = _StepState(plan, plan.restart or cut, self._no_rows)
        # If the env makes no call at which a row can be reset, that takes a masked reset of ours.
        may_reset_after = state.due is not None or not self._knows_arguments
        self._observer.keeps_passes = self._expects_masked_resets or may_reset_after
        self._buffers.start_step()
        self._final_info.start_step()
        self._is_stepping = True
        obs, *outcome, extras = self._call_step(actions, self._on_reset)
        self._is_stepping = False

        own_info = without_logs(extras)
        self._buffers.learn([*outcome, *dict(entries(own_info)).values()], only_once=True)
        reward, terminated, truncated = map(self._buffers.as_before, outcome)
        self._check_resets(terminated, truncated)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        step = Step(obs, plan.reward(reward), terminated, truncated, {}, ended)

        if not self._outputs and state.asked:
            self._judge_unseen_pass(obs)
        self._learn_from_step(obs)
        if state.look is not None and ended is not None:
            self._use_look(state.look, step, ended)
            final_info = copy_info(self._final_info.of(own_info), self.device)
            step.final_info = select_rows(final_info, ended.mask)
        step.info = self.info_from_extras(extras)
        self._defer(plan.cut)
        if state.due is not None or state.held:
            self._reset_after_step(step)
        return step

    def _on_reset(self, call: ResetCall, own_reset: Callable[[], Any]) -> Any:
        state, result = self._state, None
        if call.is_empty and state.due is None:
            return self._run_reset(own_reset)
        self._reset_call = call
        state.asked.append(call)
        if not state.plan.reset_ended:
            if state.due is not None:
                result = self._reset_due()
            self._defer(call.mask, call)
        elif state.look is None and not (self._knows_arguments or self._outputs):
            state.held.append((call, own_reset))
        else:
            self._look_ahead(self._step_calls[len(self._outputs) :] or self._pass_calls)
            result = self._reset_ended(call, own_reset)
        self._watch_gap()
        return result

    def _observe(self, call: PassCall, follows_reset: bool, gap: Gap | None) -> Tree:
        state = self._state
        if not self._is_stepping:
            return super()._observe(call, follows_reset, gap)
        if follows_reset:
            self._passes_before_reset = len(self._outputs)
        if len(self._outputs) >= self._passes_before_reset:
            self._catch_up(call)
        is_checked = follows_reset and state.look is not None
        changed = self._rows_changed_by(gap) if is_checked else self._no_rows

        obs = state.last_obs = super()._observe(call, follows_reset, gap)
        if state.look is not None:
            self._final_info.pass_ended(self._live_extras())
        if follows_reset:
            self._judge_gap(self._feeds_pass(gap), changed)
        return obs

    def _catch_up(self, call: PassCall) -> None:
        """Just before the pass, do all that the env's own calls gave no occasion for."""
        state = self._state
        self._defer(state.plan.cut)
        if not state.held and state.due is None:
            return
        # A held reset comes after code that followed it, and could read even a counter of that.
        state.missed_code = self._gap_did_anything if state.held else self._needs_code_between()
        if not state.plan.reset_ended:
            self._reset_due()
            return
        self._look_ahead([call, *self._step_calls[len(self._outputs) + 1 :]])
        held, state.held = state.held, []
        for each in held:
            self._reset_ended(*each)
        if state.due is not None:
            self._reset_ended(None, None)

    def _look_ahead(self, calls: list[PassCall]) -> None:
        state, observer = self._state, self._observer
        if state.look is not None:
            return
        obs_before = None if state.last_obs is None else copy_tree(state.last_obs)
        is_checked = observer.check(lambda: self._repeat_passes(calls))
        is_checked |= self._step_prepares_pass is None  # masked resets may have used the first ones
        obs, info = observer.look(
            lambda: (self._repeat_passes(calls), copy_info(self._live_extras(), self.device))
        )
        self._final_info.looked(info, self._live_extras())
        draws = observer.draws_of_last_look
        state.look = _Look(calls, obs, draws, len(self._outputs), obs_before, is_checked)

    def _look_again(self, look: _Look) -> Tree:
        return self._observer.look(lambda: self._repeat_passes(look.calls), draws=look.draws)

    def _reset_ended(self, call: ResetCall | None, own_reset: Callable[[], Any] | None) -> Any:
        """The env's own call, untouched unless a time limit of ours adds rows."""
        state, result = self._state, None
        named = self._no_rows if call is None else call.mask
        self._buffers.before_reset()
        if own_reset is not None and state.plan.cut is None:
            result = self._run_reset(own_reset)
        else:
            named = named if state.due is None else named | state.due.mask
            if rows := Rows.where(named & ~state.handled):
                result = self._reset_like(call, rows)
        state.due, state.handled = None, state.handled | named
        self._buffers.after_reset()
        if state.look is not None and state.look.is_checked:
            state.look.just_after_reset = self._look_again(state.look)
        self._final_info.after_reset()
        return result

    def _reset_due(self) -> Any:
        """Reset the rows for which this step is filler."""
        state = self._state
        rows, state.due = state.due, None
        assert rows is not None
        self._buffers.before_reset()
        result = self._reset_late(rows)
        self._buffers.after_reset()
        return result

    def _reset_late(self, rows: Rows) -> Any:
        """Each row gets the call that the env once made for it. The others join the first."""
        self._deferred.put_back(rows)
        calls, left = self._deferred_calls, rows
        groups: list[tuple[ResetCall | None, Rows]] = []
        for call in calls[1:]:
            if own := Rows.where(left.mask & call.mask & ~calls[0].mask):
                groups.append((call, own))
                left = Rows(left.mask & ~own.mask, left.ids[~own.mask[left.ids]])
        groups[:0] = [(calls[0] if calls else None, left)] * bool(len(left.ids))
        results = [
            self._deferred.reset(functools.partial(self._reset_like, call, part), part)
            for call, part in groups
        ]
        return results[-1]

    def _defer(self, mask: torch.Tensor | None, call: ResetCall | None = None) -> None:
        state = self._state
        if mask is None or state.plan.reset_ended:
            return
        if state.plan.restart is not None:
            mask = mask & ~state.plan.restart.mask
        if self._has_filler_steps and (rows := Rows.where(mask & ~state.handled)):
            self._deferred.add(rows)
        state.handled = state.handled | mask
        if call is not None and state.due is None:
            self._deferred_calls = list(state.asked)

    def _rows_changed_by(self, gap: Gap | None) -> torch.Tensor:
        """The rows whose observation is another just before the pass than it was at the reset."""
        look = self._state.look
        assert look is not None
        if look.is_checked:
            return rows_that_differ(look.just_after_reset, self._look_again(look))
        if gap is None:
            return self._no_rows
        return rows_that_differ(look.obs, self._look_again(look)) & ~self._state.handled

    def _judge_gap(self, feeds_pass: bool, changed: torch.Tensor) -> None:
        """A look before the reset is right if the rows that go on show it to be."""
        state = self._state
        if state.look is not None and state.look.is_checked:
            feeds_pass = feeds_pass or bool(changed.any())
        # An env that once went straight from its reset to its pass has shown that to be enough.
        self._step_prepares_pass = feeds_pass and self._step_prepares_pass is not False
        if state.look is not None and feeds_pass:
            self._look_was_witnessed |= not state.handled.all()
            is_wrong = bool((changed & ~state.handled).any())
            state.missed_code |= is_wrong or not self._look_was_witnessed

    def _judge_unseen_pass(self, obs: Tree) -> None:
        """All that ran after the reset has to count as code between it and the pass."""
        state, observer, gap = self._state, self._observer, self._close_gap()
        with self._inference_context():
            feeds_pass = gap is not None and gap.feeds(observer.journal_of(self._repeat_passes))
        self._step_prepares_pass = feeds_pass
        is_wrong = bool(state.held) and feeds_pass
        if state.look is not None:
            self._look_was_witnessed |= not state.handled.all()
            is_wrong |= feeds_pass and not self._look_was_witnessed
            is_wrong |= bool((rows_that_differ(state.look.obs, obs) & ~state.handled).any())
        if is_wrong:
            observer.rule_out(UNSEEN_PASS)
            observer.require_repeatable()

    def _needs_code_between(self) -> bool:
        if self._step_prepares_pass is None:
            return super()._needs_code_between()
        return self._step_prepares_pass

    def _learn_from_step(self, obs: Tree) -> None:
        state, observer = self._state, self._observer
        if state.look is not None:
            observer.require_repeatable()
        self._refuse_if(state.missed_code, CODE_BETWEEN)
        calls: list[Any] = [each.call for each in observer.passes]
        if self._step_calls and len(calls) == len(self._step_calls):
            self._arguments_vary |= not same_calls(calls, self._step_calls)
        self._step_calls = calls
        arguments = (value for call in calls for value in (*call.args, *call.keywords.values()))
        self._knows_arguments = are_plain(*arguments) and not self._arguments_vary
        observer.forget(keep=max(len(calls) - self._passes_before_reset, 1))
        if not self._has_just_reset or state.look is None:
            self._learn_passes(obs)

    def _use_look(self, look: _Look, step: Step, ended: Rows) -> None:
        observer, final_obs = self._observer, look.obs
        real_calls = self._step_calls[look.passes_before :]
        if self._step_calls and not real_calls:
            # This env observes first, and so shows no new episode's start.
            final_obs, first_obs = look.obs_before, observer.look(self._repeat_passes)
            step.obs = copy_rows(copy_tree(step.obs), ended.ids, first_obs)
        elif real_calls and not same_calls(real_calls, look.calls):
            raise self._refusal(
                f"{type(self.native).__name__}.step() called _get_observations() in another way "
                "than before, so its final observation was taken wrongly. Call it the same way in "
                f"every step. {self.remedy}"
            )
        step.final_obs = take_rows(final_obs, ended.ids)

    def _reset_after_step(self, step: Step) -> None:
        """The step made no call at which the rows that were due could be reset."""
        state = self._state
        rows = step.ended if state.plan.reset_ended else state.due
        assert rows is not None
        self._refuse_if(self._needs_code_between(), CODE_BETWEEN)
        step.obs = copy_tree(step.obs)
        if state.plan.reset_ended:
            step.final_obs = take_rows(step.obs, rows.ids)
            step.final_info = select_rows(step.info, rows.mask)
        first_obs, info = self._reset_by_index(rows, None, lambda: self._reset_late(rows))
        self._deferred_calls = list(state.asked)
        copy_rows(step.obs, rows.ids, first_obs)
        step.info = merge_rows(step.info, info, rows.mask)

    def _live_extras(self) -> Info:
        return without_logs(getattr(self.native, "extras", self._extras))

    def _check_resets(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        """The rows that the env asked to reset must be those that its flags report."""
        state = self._state
        ended = torch.logical_or(terminated, truncated).reshape(self.num_envs)
        asked = functools.reduce(torch.logical_or, (c.mask for c in state.asked), self._no_rows)
        if state.plan.restart is not None:
            ended, asked = (mask & ~state.plan.restart.mask for mask in (ended, asked))
        if torch.equal(asked, ended):
            return
        name = type(self.native).__name__
        if missed := Rows.where(ended & ~asked):
            raise self._refusal(
                f"Rows {missed} ended, but {name}.step() did not call self._reset_idx() for them. "
                "If it never resets by itself, pass native_mode='Disabled'. If it resets in "
                "another way, have it call self._reset_idx(env_ids) instead."
            )
        raise self._refusal(
            f"{name}.step() resets rows {Rows.where(asked & ~ended)} without reporting them as "
            "terminated or truncated. Report every row that it resets, in the step that resets it."
        )
