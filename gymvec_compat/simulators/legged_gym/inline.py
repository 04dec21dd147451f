"""An env that builds its observation inside ``step``. Only Next-Step needs no second one."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import fit_space
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed, refuse_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaac_style.calls import ResetCall
from gymvec_compat.simulators.legged_gym.style import Returned, Style, StyleSimulator, flags
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hooks, names_of_method
from gymvec_compat.state.observer import PassOutput, agree
from gymvec_compat.state.rng import GeneratorStates, process_generators
from gymvec_compat.state.saved_rows import DeferredResets, RowSaver
from gymvec_compat.state.tensors import address_of


class InlineSimulator(StyleSimulator):
    """Skips a row's reset in the step that ends it, and runs it at the same place in the next."""

    device: torch.device

    def __init__(self, style: Style) -> None:
        super().__init__(style.env)
        self._style, self.num_envs, self.device = style, style.num_envs, style.device
        self._scope = Scope([style.env])
        self._groups = list(sample := style.observation())
        self.single_observation_space = fit_space(None, sample)
        self.single_action_space = style.action_space
        saver = RowSaver(self._scope, self.num_envs, self.device)
        self._deferred = DeferredResets(saver, even_untouched=True)
        self._no_rows = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._calls_with_no_rows, self._reset_observes = False, True
        is_inference = any(map(torch.is_inference, self._scope.find().tensors))
        self._context = torch.inference_mode if is_inference else nullcontext

    def generators(self) -> list[Any]:
        return self._scope.find().generators

    def why_no_masked_reset(self, rows: Rows | None = None) -> str:
        return (
            f"{self._style.name} builds its observation inside step(), so it cannot be observed "
            "around a reset. Move that code into a method compute_observations(), which step() "
            "calls. As it is, autoreset_mode='NextStep' is exact, without masked resets."
        )

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        return False

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        if mode is not AutoresetMode.NEXT_STEP:
            raise UnsupportedError(self.why_no_masked_reset())

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        refuse_options(self._style.name, options)
        if rows is not None and rows.is_partial:
            raise UnsupportedError(self.why_no_masked_reset())

    def reset(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._deferred.clear()
        env, style = self.native, self._style
        draws = GeneratorStates((*process_generators(self.device), *self.generators()))
        with self._context():
            if self._reset_observes:
                before = PassOutput(old := next(tree_leaves(style.observation())))
                obs = style.observation(env.reset())
                is_new = address_of(next(tree_leaves(obs))) != address_of(old)
                self._reset_observes = is_new or not before.is_returned_in(old)
            if not self._reset_observes:
                obs = self._reset_within_a_step(draws)
        return {name: obs[name] for name in self._groups}, getattr(env, "extras", {})

    def reset_rows(self, ids: torch.Tensor, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Only ever all of them."""
        return self.reset(None, options)

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        with self._context():
            returned, asked = self._step(actions, plan.restart, plan.cut)
        running = ~self._no_rows if plan.restart is None else ~plan.restart.mask
        dones = returned.dones.bool().reshape(-1) & running
        if not torch.equal(dones, asked & running):
            raise UnsupportedError(
                f"{self._style.name}.step() must call self.{self._style.reset_name}() for just the "
                "rows whose dones it sets, in that same step."
            )
        time_outs = self._style.time_outs(returned._replace(dones=dones), was_reset=False)
        terminated, truncated = plan.flags(*flags(dones, time_outs))
        ended, info = Rows.where(terminated | truncated), self.info_from_extras(returned.extras)
        return Step(returned.obs, plan.reward(returned.reward), terminated, truncated, info, ended)

    def _reset_within_a_step(self, draws: GeneratorStates) -> Tree:
        """Only a step observes. It leaves the generators as ``reset`` alone would."""
        env, after = self.native, [draws]
        own_reset = getattr(env, self._style.reset_name)

        def reset() -> None:
            draws.restore()
            with self._hooks(own_reset):
                env.reset()
            after.append(GeneratorStates(draws.generators))

        zeros = torch.zeros(self.num_envs, env.num_actions, device=self.device)
        returned, _ = self._step(zeros, Rows.all(self.num_envs, self.device), None, reset)
        after[-1].restore()
        return returned.obs

    def _hooks(self, reset: Callable[..., Any]) -> Hooks:
        names = names_of_method(self.native, self._style.reset_name)
        return Hooks((self.native, name, reset) for name in names)

    def _step(
        self,
        actions: Tree,
        restart: Rows | None,
        cut: torch.Tensor | None,
        full_reset: Callable[[], None] | None = None,
    ) -> tuple[Returned, torch.Tensor]:
        """What the step returns, and the rows that it asked to reset."""
        env, style = self.native, self._style
        own_reset = getattr(env, style.reset_name)
        asked = self._no_rows
        handled = self._no_rows if restart is None else restart.mask
        shown_at_reset: list[Tree] = []

        def defer(mask: torch.Tensor) -> None:
            nonlocal handled
            mask = mask if cut is None else mask | cut
            if rows := Rows.where(mask & ~handled):
                self._deferred.add(rows)
                handled = handled | mask

        def on_reset(*args: Any, **kwargs: Any) -> None:
            nonlocal asked
            call = ResetCall(own_reset, args, kwargs, self._no_rows)
            asked = asked | call.mask
            self._calls_with_no_rows |= call.is_empty
            if restart is not None and not shown_at_reset:
                self._deferred.put_back(restart)
                args, kwargs = call.arguments_for(restart)
                reset = full_reset or functools.partial(own_reset, *args, **kwargs)
                self._deferred.reset(reset, restart)
                shown_at_reset.append(self._kept_observation())
            elif call.is_empty:
                own_reset(*args, **kwargs)
            defer(call.mask)

        if restart is not None and not self._calls_with_no_rows:
            self._time_out(restart)
        with self._hooks(on_reset):
            returned = style.read(style.step(actions), self._groups)
        defer(self._no_rows)
        first = next(tree_leaves(returned.obs))
        if restart is not None and (not shown_at_reset or agree(shown_at_reset[0], first)):
            raise UnsupportedError(
                f"{style.name}.step() gave no first observation of the rows {restart}. Have it "
                f"call self.{style.reset_name}() in every step, and observe after that."
            )
        return returned, asked

    def _kept_observation(self) -> Tree:
        """To see that the step observes after its reset."""
        obs = getattr(self.native, "obs_buf", None)
        return obs.clone() if isinstance(obs, torch.Tensor) else ()

    def _time_out(self, rows: Rows) -> None:
        """An env that calls its reset only for some rows needs a reason to."""
        env = self.native
        if hasattr(env, "episode_length_buf") and hasattr(env, "max_episode_length"):
            env.episode_length_buf[rows.ids] = int(env.max_episode_length)
