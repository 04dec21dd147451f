"""Calling an env as its profile says. A simulator's own module adds what is particular to it."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tensor, copy_tree, tree_map
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.options import Approximations, takes_keyword
from gymvec_compat.core.profile import Profile
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.calls import PassCall, ResetCall
from gymvec_compat.simulators.reset_point.methods import Method, attribute, first_of
from gymvec_compat.simulators.reset_point.physics import PhysicsWatch
from gymvec_compat.simulators.reset_point.spaces import single_spaces
from gymvec_compat.state.discovery import Scope, State
from gymvec_compat.state.extras import ExtrasReader, without_logs
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.observer import NEXT_STEP_OBSERVES_ONCE, Observer
from gymvec_compat.state.rng import seed_generators
from gymvec_compat.state.saved_rows import DeferredResets, RowSaver
from gymvec_compat.state.tensors import write_mode

T = TypeVar("T")


class Task:
    """An env with Gymnasium's ``reset`` and ``step``, unless its profile says otherwise.

    Args:
        env: The env that resets rows and observes.
        observing: What observing can change.
        episodes: What a filler step changes, and a reset logs or reads. By default the same.
        native: The env that the user gave, if that holds ``env``.
    """

    #: Whether ``step`` is the simulator's own. What it does is then known, and is not verified.
    is_stock = False
    #: What a look can change, if that is more than observing can.
    look_scope: Scope | None = None

    def __init__(
        self,
        env: Any,
        profile: Profile,
        observing: Scope,
        episodes: Scope | None = None,
        native: Any = None,
    ) -> None:
        self.env, self.native, self.profile = env, env if native is None else native, profile
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self.no_rows = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.step_method = Method(env, "step")
        self.reset_method, self.pass_method, physics_step = (
            None if path is None else Method(env, path)
            for path in (profile.reset_rows, profile.observe, profile.physics_step)
        )
        for scope in filter(None, (observing, episodes, self.look_scope)):
            scope.exclude(constants_of(env, profile))
        self.observer = self.make_observer(observing)
        saver, owner = self.observer.save_rows, getattr(self.reset_method, "owner", env)
        # Behind a forwarding wrapper, a late reset rewinds only the task, and not the wrapper.
        if episodes is not None or owner is not env:
            saver = RowSaver(episodes or observing.of(owner), saver.axes, episodes is None)
        self.deferred = DeferredResets(saver)
        saver.axes.declared = profile.row_axes or {}
        #: Tensors that were made in inference mode can only be changed in it.
        self.inference_context = write_mode(saver.scope.find().tensors)

        self.physics = PhysicsWatch(physics_step, observing)
        self.is_resetting = False
        #: The env's latest call of its reset. Our calls pass their rows in the same form.
        self.reset_call: ResetCall | None = None
        #: Its calls in the last step in which rows ended, if they were held back.
        self.held_calls: list[ResetCall] = []
        self._last_extras: Info = {}

    def make_observer(self, scope: Scope) -> Observer:
        subject = str(self.pass_method or type(self.env).__name__)
        remedy = NEXT_STEP_OBSERVES_ONCE
        return Observer(scope, self.num_envs, self.device, subject, remedy, self.written_by_pass)

    def find_methods(self) -> None:
        """Call before each use of the env, since a user can replace a method at any time."""
        for method in (self.step_method, self.reset_method, self.pass_method, self.physics.step):
            if method is not None:
                method.find()

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        """Refuse ``mode``, or get ready for it."""

    def spaces(self, observe: Callable[[], Tree]) -> tuple[Space, Space]:
        """The observation and action spaces of one row. No trace of ``observe`` may be left."""
        return single_spaces(self.native, self.sample(observe), self.profile.action_space)

    def sample(self, observe: Callable[[], Tree]) -> Tree:
        with suppress(Exception):  # Many tasks can observe only once a reset has made buffers.
            return self.observer.probe(lambda: self.physics.noting_inputs(observe))
        return self.observer.run_and_undo(lambda: tree_map(_copy_leaf, self.reset(None, {})[0]))

    @property
    def attributes(self) -> Any:
        """What has ``cfg``, ``step_dt``, ``max_episode_length`` and ``episode_length_buf``."""
        return self.env

    @property
    def extras(self) -> Info:
        extras: Info = getattr(self.env, "extras", self._last_extras)
        return extras

    def call_hooked(
        self,
        method: Callable[[], T],
        on_reset: Callable[[ResetCall], Any],
        on_pass: Callable[[PassCall], Any],
        other_hooks: Iterable[Hook] = (),
    ) -> T:
        """Run ``method``, the env's ``step`` or ``reset``, with its reset and its pass hooked.

        ``on_reset`` runs in place of the profile's ``reset_rows``, and ``on_pass`` in place of its
        ``observe``. A call from inside a reset or a pass goes to the env's own method.
        """
        resets, passes = self.reset_method, self.pass_method

        def reset_hook(*args: Any, **kwargs: Any) -> Any:
            assert resets is not None
            if self.is_resetting or self.observer.is_observing:
                return resets.function(*args, **kwargs)
            self._note_inference_mode()
            return on_reset(self.call_with(*args, **kwargs))

        def pass_hook(*args: Any, **kwargs: Any) -> Any:
            assert passes is not None
            is_nested = self.is_resetting or self.observer.is_observing
            if is_nested or (call := self.as_pass(*args, **kwargs)) is None:
                return passes.function(*args, **kwargs)
            self._note_inference_mode()
            self.before_pass()
            obs = on_pass(call)
            self.after_pass(obs)
            return obs

        hooks = [*other_hooks]
        hooks += passes.hooks(pass_hook) if passes else ()
        hooks += resets.hooks(reset_hook) if resets else ()
        self.observer.forget()
        with self.inference_context(), Hooks(hooks):
            return method()

    def _note_inference_mode(self) -> None:
        """If the env has turned it on inside its own call, our later calls need it too."""
        if torch.is_inference_mode_enabled():
            self.inference_context = torch.inference_mode

    # The full reset.

    def check_reset(self, rows: Rows | None, seed: Any, options: dict[str, Any]) -> None:
        if options and (rows is not None or not self.reset_takes("options")):
            method = "reset" if rows is None else self.profile.reset_rows
            raise ValueError(
                f"The reset options {list(options)} cannot be passed to "
                f"{type(self.env).__name__}.{method}(), which takes none. Leave them out."
            )

    def reset_takes(self, keyword: str) -> bool:
        if self.profile.reset is not None or not hasattr(self.native, "reset"):
            return False
        if self.reset_method is not None and self.profile.reset_rows == "reset":
            return takes_keyword(self.reset_method.function, keyword)  # and not our hook on it
        return takes_keyword(self.native.reset, keyword)

    @property
    def full_reset_method(self) -> Method:
        """For a message."""
        return Method(self.native, first_of(self.native, "reset_all", "reset") or "step")

    def reset(self, seed: int | None, options: dict[str, Any], **rows: Any) -> tuple[Tree, Info]:
        keywords: dict[str, Any] = {"options": options} if options else {}
        if seed is not None and self.reset_takes("seed"):
            keywords["seed"] = seed
        elif seed is not None and not rows:
            seed_generators(seed, self.device, self.observer.scope.find().generators)
        if self.profile.reset is not None:
            return self.profile.reset(self.native), self.extras
        obs, self._last_extras = self.native_reset(**keywords, **rows)
        return obs, self._last_extras

    def native_reset(self, **keywords: Any) -> tuple[Tree, Info]:
        result = self.native.reset(**keywords)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UnsupportedError(
                f"{self.full_reset_method} must return (observation, info). "
                + self.advice("reset=lambda env: ...", "a function that returns the observation")
            )
        return result

    def first_observation(self, returned: Tree, look: Callable[[], Tree]) -> Tree:
        """After a ``reset`` that ran no pass."""
        return returned

    def forget_episodes(self) -> None:
        self.is_resetting, self.held_calls = False, []
        self.deferred.clear()

    # The step.

    def step_hooks(self, plan: ResetPlan, reach_reset_point: Callable[[], None]) -> list[Hook]:
        """Get ready for a step, and give the task's own hooks for it.

        A hook calls ``reach_reset_point`` if the look, or the saving of ended rows, cannot wait
        for the step's call of its reset.
        """
        return []

    def updates_after_reset(self) -> Iterable[Hook]:
        """The simulator's methods that follow a reset, and that looks and masked resets run too."""
        return ()

    def step(self, actions: Tree) -> tuple[Any, ...]:
        """Observation, reward, terminated, truncated and info."""
        step, actions = self.profile.step, self.native_actions(actions)
        result = self.native_step(actions) if step is None else step(self.native, actions)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self.refusal(
                "must return five values: observation, reward, terminated, truncated and info",
                self.advice("step=lambda env, actions: ...", "a function that returns those"),
            )
        self._last_extras = result[4]
        return tuple(result)

    def native_actions(self, actions: Tree) -> Tree:
        return actions

    def native_step(self, actions: Tree) -> Any:
        return self.native.step(actions)

    def end_step(
        self, plan: ResetPlan, observe: Callable[[], Tree], info: Info, final_info: Info | None
    ) -> None:
        """After a step. The task may add to its ``info`` and ``final_info``."""

    # The reset of some rows.

    def why_no_partial_reset(self) -> str | None:
        if not self.physics.has_stepped:
            return None
        return (
            f"{self.reset_method} steps the physics, for all rows. Same-Step is exact without "
            "max_episode_steps or masked resets, and every mode is if all rows end together."
        )

    def run_reset(self, call: ResetCall) -> Any:
        assert self.reset_method is not None
        self.is_resetting = True
        with self.physics.noting_calls():
            result = self.reset_method.function(*call.args, **call.kwargs)
        self.is_resetting = False
        return result

    def reset_rows(self, rows: Rows, like: ResetCall | None = None) -> Any:
        """Reset ``rows``, with the other arguments of one of the env's own calls."""
        return self.run_reset((like or self.reset_call or self.call_with()).for_rows(rows))

    def call_with(self, *args: Any, **kwargs: Any) -> ResetCall:
        assert self.reset_method is not None
        return ResetCall(self.reset_method.function, args, kwargs, self.no_rows)

    def hold_resets(self, restart: Rows | None, ended: Rows | None) -> None:
        """Show the rows of ``restart`` as they ended, and keep the state of those that end now."""
        if restart is not None:
            self.deferred.put_back(restart)
        if ended is not None:
            self.deferred.add(ended)

    def reset_late(self, rows: Rows) -> Any:
        """Make the held-back calls, each for its own rows. Rows of no call join the first."""
        first, later = next(iter(self.held_calls), None), self.held_calls[1:]
        groups: list[tuple[ResetCall | None, Rows | None]] = []
        left: Rows | None = rows
        for call in later:
            if left is not None:
                groups.append((call, Rows.where(left.mask & call.mask)))
                left = Rows.where(left.mask & ~call.mask)
        with self.physics.resetting(rows):
            results = [
                self.deferred.reset(functools.partial(self.reset_rows, part, call), part)
                for call, part in [(first, left), *groups]
                if part is not None
            ]
        return results[-1]

    def reset_and_observe(
        self,
        rows: Rows,
        seed: int | None,
        options: dict[str, Any],
        call: PassCall,
        after_reset: Callable[[], None],
    ) -> Tree:
        """Between two steps: take back the last pass, reset ``rows``, and make the pass again."""
        observer, observe = self.observer, functools.partial(self.observe, call)

        def reset() -> None:
            self.reset_between_steps(rows)
            after_reset()

        if rows.is_partial:
            observer.check(observe)
        if not observer.passes:  # reset() made none, so one of ours must leave no trace either.
            return observer.redo(rows, seed, reset, lambda: observer.probe(observe))
        again = functools.partial(observer.observe, observe)
        return observer.redo(rows, seed, reset, again, restores_others=not self.is_stock)

    def reset_between_steps(self, rows: Rows) -> None:
        self.deferred.drop(rows)  # As with reset(), the step that ended them stands in full.
        self.reset_late(rows)

    # The observation.

    def as_pass(self, *args: Any, **kwargs: Any) -> PassCall | None:
        """The env's call of the method that observes; ``None`` if it is not the step's pass."""
        return PassCall(self.run_pass, *args, **kwargs)

    def before_pass(self) -> None:
        """The env is about to make its own pass."""

    def run_native_pass(self, call: PassCall) -> Any:
        """Run the pass that the env called, so that a masked reset can take it back."""
        self.observer.forget()
        return self.observer.observe(call, is_read_only=self.is_read_only_pass())

    def after_pass(self, obs: Tree) -> None:
        """The env's own pass has made ``obs``."""

    def run_pass(self, *args: Any, **kwargs: Any) -> Any:
        """The env's method that observes. A task without one shows what it has stored."""
        return self.pass_method.function(*args, **kwargs) if self.pass_method else None

    def first_pass_calls(self, in_reset: PassCall | None) -> list[PassCall]:
        """The ways in which the first step may call the pass, given how ``reset`` did."""
        return [in_reset or PassCall(self.run_pass)]

    def same_pass(self, one: PassCall, other: PassCall) -> bool:
        """Whether two calls with different arguments are equivalent."""
        return False

    def written_by_pass(self) -> State | None:
        """All that the next pass writes to, if that is known. It then needs no watching."""
        return None

    def is_read_only_pass(self) -> bool:
        """Whether a masked reset has nothing of the pass to take back."""
        return False

    def observe(self, call: PassCall) -> Tree:
        """Run a pass of ours, as ``step`` runs its own."""
        return self.read_observation(call())

    def observe_as_stock_step(self) -> Tree:
        """Call the pass as the simulator's own ``step`` does, whose arguments are known."""
        return self.observe(self.first_pass_calls(None)[0])

    def read_observation(self, result: Any) -> Tree:
        """The observation of a pass that has just returned ``result``."""
        read = self.profile.read_observation
        return result if read is None else read(self.env)

    def as_groups(self, obs: Tree) -> Tree:
        """The env's observation as the converted env returns it."""
        return obs

    def look(self, ended: Rows | None, observe: Callable[[], Tree]) -> tuple[Tree, Info]:
        """Just before a reset: the observation and info that the step would give without it.

        The look leaves no trace in the task. It keeps the ``ended`` rows, or else all.
        """
        self.observer.check(observe)
        final = self.observer.run_and_undo(lambda: self.copy_obs_and_info(observe(), ended))
        self.observer.check(observe)  # The look itself may have been the first to run some code.
        self.observer.require_repeatable()
        return final

    def copy_obs_and_info(self, obs: Tree, ended: Rows | None) -> tuple[Tree, Info]:
        """The ``ended`` rows of ``obs``, or else all, and the task's extras without logs."""
        info = ExtrasReader(self.device)(without_logs(self.extras))
        return copy_tree(obs) if ended is None else take_rows(obs, ended.ids), info

    def learn_after_observe(self, names: list[str]) -> list[str]:
        """``reset`` changed these after its pass. Returns those that the profile leaves out."""
        return names if self.profile.after_observe is None else []

    # Messages.

    def refusal(self, cause: str, remedy: str) -> UnsupportedError:
        return UnsupportedError(f"{self.step_method} {cause}. {remedy}")

    def advice(self, field: str, what: str) -> str:
        return (
            f"Pass profile=gymvec_compat.Profile({field}), with {what}, or set that as "
            f"{type(self.native).__name__}.gymvec_profile."
        )


def constants_of(env: Any, profile: Profile) -> list[Any]:
    return [attribute(env, path) for path in profile.constants or ()]


def _copy_leaf(leaf: Any) -> Any:
    """What is not a tensor passes through, to be refused by name."""
    return copy_tensor(leaf) if isinstance(leaf, torch.Tensor) else leaf
