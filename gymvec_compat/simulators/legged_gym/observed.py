"""An env whose observation is made by a method: an Isaac-style env under other names."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, fit_space
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaac_style.calls import ResetCall
from gymvec_compat.simulators.isaac_style.same_step import SameStepStyleSimulator
from gymvec_compat.simulators.legged_gym.clipping import Clipping
from gymvec_compat.simulators.legged_gym.style import Style, StyleSimulator, flags
from gymvec_compat.state.extras import entries, without_logs
from gymvec_compat.state.observer import agree

_NO_PASS_NEEDED = "autoreset_mode='NextStep' with masked_resets=False never observes by itself."


class ObservedSimulator(StyleSimulator, SameStepStyleSimulator):
    """Its base class sees observations as the pass leaves them. They are clipped on the way out."""

    remedy = _NO_PASS_NEEDED

    def __init__(self, style: Style) -> None:
        self._style, self._clip = style, Clipping()
        self.method_names = (style.pass_name or "", style.reset_name)
        self._has_stepped, self._groups = False, list[str]()
        #: What the last pass returned to the env, and the observation that it made.
        self._pass_result: Any = None
        self._pass_obs: Tree = None
        super().__init__(style.env)

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        with self._clip:
            obs, info = super().full_reset(seed, options)
        # legged_gym's reset() takes a step, whose bookkeeping is no part of observing.
        self._follows_up_pass = False
        return self._clip(obs), info

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = super().masked_reset(rows, seed, options)
        return self._clip(obs), info

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        with nullcontext() if self._has_stepped else self._clip:
            step = super().step_and_reset(actions, plan)
        self._has_stepped, step.obs = True, self._clip(step.obs)
        if step.final_obs is not None:
            step.final_obs = self._clip(step.final_obs)
        if (old := step.final_info.get("time_outs")) is not None:  # The reset brings it up to date.
            step.final_info["time_outs"] = step.truncated.to(old.dtype, copy=True)
        return step

    def _spaces(self, sample: Tree) -> tuple[Space, Space]:
        self._groups = list(sample)
        return fit_space(None, sample), self._style.action_space

    def _run_native_pass(self, *args: Any, **kwargs: Any) -> Tree:
        self._clip.watched = {}
        result = self._pass_result = self._native_pass(*args, **kwargs)
        is_given = self._style.pass_name in ("get_observations", "_get_observations")
        obs = self._clip.watched = self._style.observation(result if is_given else None)
        return copy_tree({name: obs[name] for name in self._groups or obs})

    def _on_pass(self, *args: Any, **kwargs: Any) -> Any:
        self._pass_obs = super()._on_pass(*args, **kwargs)
        return self._pass_result

    def _as_the_pass_left_it(self, obs: Tree) -> Tree:
        """If more than clipping was done to it, the base class sees that and refuses."""
        is_clipped = self._outputs and agree(obs, self._clip(self._pass_obs))
        return self._pass_obs if is_clipped else obs

    def _call_reset(self, seed: Seed, options: dict[str, Any], **rows: Any) -> tuple[Tree, Any]:
        result = self.native.reset(**self._reset_keywords(seed, options))
        extras = getattr(self.native, "extras", {})
        if not self._outputs:  # It returns the observation from before its reset.
            return self._observer.look(self._run_native_pass), extras
        obs = self._style.observation(result)
        return self._as_the_pass_left_it({name: obs[name] for name in self._groups}), extras

    def _native_step(self, actions: Tree) -> Any:
        return self._style.step(actions)

    def _read_step(self, result: Any) -> tuple[Any, ...]:
        obs, reward, dones, extras = returned = self._style.read(result, self._groups)
        time_outs = self._style.time_outs(returned, was_reset=self._state.plan.reset_ended)
        # A reset sets its rows' dones, also those that a time limit of ours has added.
        in_info = dict(entries(without_logs(extras))).values()
        self._buffers.learn([reward, dones, *in_info], only_once=True)
        ended = flags(self._buffers.as_before(dones), time_outs)
        return self._as_the_pass_left_it(obs), reward, *ended, extras

    def _on_reset(self, call: ResetCall, own_reset: Callable[[], Any]) -> Any:
        self._reset_call = call  # Even one for no rows shows whether it takes ids or a mask.
        return super()._on_reset(call, own_reset)

    def _reset_like(self, call: ResetCall | None, rows: Rows) -> Any:
        known = call or self._reset_call
        if known is not None and known.names_rows:
            return super()._reset_like(call, rows)
        try:
            return super()._reset_like(call, rows)
        except (RuntimeError, IndexError):
            # No call has shown its form yet, and Genesis's examples take nothing but a mask.
            by_mask = ResetCall(self._native_reset, (rows.mask,), {}, self._no_rows)
            return super()._reset_like(by_mask, rows)

    def _refusal(self, message: str) -> UnsupportedError:
        for isaacs, own in zip(SameStepStyleSimulator.method_names, self.method_names, strict=True):
            message = message.replace(isaacs, own)
        is_about_pass = self.method_names[0] in message and self.remedy not in message
        return UnsupportedError(f"{message} {self.remedy}" if is_about_pass else message)
