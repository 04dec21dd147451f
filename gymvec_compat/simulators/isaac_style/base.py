"""What Same-Step and Disabled envs in Isaac Lab's style have in common."""

import functools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tensor, copy_tree, tree_leaves, tree_map
from gymvec_compat.core.options import Approximations, takes_keyword
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaac_style.calls import ResetCall
from gymvec_compat.simulators.isaac_style.spaces import single_spaces
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hook, Hooks, names_of_method
from gymvec_compat.state.journal import Gap
from gymvec_compat.state.observer import Observer, PassOutput, agree
from gymvec_compat.state.rng import seed_generators

T = TypeVar("T")
#: A call of ``_get_observations``, with its arguments.
PassCall = functools.partial[Tree]

CODE_BETWEEN = "changes what it observes between _reset_idx() and _get_observations()"
_CODE_AFTER = "keeps state for the next observation after _get_observations() has returned"
UNSEEN_PASS = (
    "has state or noise, and is not done by calling self._get_observations() (calling it so "
    "would do)"
)


class IsaacStyleSimulator(Simulator):
    """Learns from the env's own calls how it resets rows and observes, to do the same."""

    device: torch.device
    #: What to tell the user if observing cannot be repeated.
    remedy = "A reset of some rows has to observe again, so _get_observations() must allow that."
    #: Of the env's pass and of its reset of some rows.
    method_names = ("_get_observations", "_reset_idx")

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.num_envs = int(env.num_envs)
        self.device = resolve_device(env.device)
        self._scope = Scope([env])
        self._observer = Observer(self._scope, self.num_envs, self.device, self.remedy)
        self._no_rows = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._in_inference_mode = self._holds_inference_tensors()
        self._native_pass: Callable[..., Tree] = _no_pass
        self._native_reset: Callable[..., Any] = _no_pass
        self._pass_hooks: list[Hook] = []
        self._reset_names: list[str] = []
        self._find_methods()
        self._extras: Any = {}

        #: The passes that make the env's observation, and which of them gives it.
        self._pass_calls, self._returned_pass = [PassCall(self._run_native_pass)], -1
        self._reset_call: ResetCall | None = None
        #: Whether the env's ``reset`` runs code that its pass relies on, just before and after it.
        self._prepares_pass = self._follows_up_pass = False

        # Of the call under way:
        self._outputs: list[PassOutput] = []
        self._gap: Gap | None = None
        self._gap_did_anything = False
        self._is_resetting = self._is_full_reset = self._has_just_reset = False

        with self._inference_context():
            sample = self._sample_observation()
        self.single_observation_space, self.single_action_space = self._spaces(sample)

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        if self._resets_by_index():
            with self._inference_context(), suppress(Exception):  # as in _sample_observation
                self._observer.verify(self._run_native_pass)
            self._observer.require_repeatable()

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        by_index = rows is not None and self._resets_by_index()
        if options and (by_index or not self._reset_takes("options")):
            method = self.method_names[1] if by_index else "reset"
            raise ValueError(
                f"The reset options {list(options)} cannot be passed to "
                f"{type(self.native).__name__}.{method}(), which takes none. Leave them out."
            )
        if by_index:
            self._refuse_if(self._needs_code_between(), CODE_BETWEEN)
            self._refuse_if(self._follows_up_pass, _CODE_AFTER)

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if seed is not None and not self._reset_takes("seed"):
            seed_generators(seed, self.device, self._scope.find().generators)
        self._observer.forget()
        obs, self._extras = self._call(
            lambda: self._call_reset(seed, options), self._on_own_reset, is_full_reset=True
        )
        self._learn_passes(obs)
        return obs, self.info_from_extras(self._extras)

    def _spaces(self, sample: Tree) -> tuple[Space, Space]:
        return single_spaces(self.native, sample)

    def _refusal(self, message: str) -> UnsupportedError:
        """For a message that names the env's methods."""
        return UnsupportedError(message)

    def _resets_by_index(self) -> bool:
        """Whether rows are reset with ``_reset_idx``, and then observed by us."""
        return True

    def _holds_inference_tensors(self) -> bool:
        return any(map(torch.is_inference, self._scope.find().tensors))

    def _inference_context(self) -> Any:
        """Tensors that the env made in inference mode can only be changed in it."""
        return torch.inference_mode() if self._in_inference_mode else nullcontext()

    def _call(
        self, method: Callable[[], T], on_reset: Callable[..., Any], is_full_reset: bool = False
    ) -> T:
        """Call the env's ``step`` or ``reset``, with ``on_reset`` in place of ``_reset_idx``."""
        env, self._is_full_reset = self.native, is_full_reset
        self._outputs, self._gap = [], None
        self._is_resetting = self._has_just_reset = False
        self._find_methods()

        def reset_hook(*args: Any, **kwargs: Any) -> Any:
            if self._is_resetting or self._observer.is_observing:
                return self._native_reset(*args, **kwargs)
            self._in_inference_mode |= torch.is_inference_mode_enabled()
            self._close_gap()
            call = ResetCall(self._native_reset, args, kwargs, self._no_rows)
            return on_reset(call, functools.partial(self._native_reset, *args, **kwargs))

        hooks = self._pass_hooks + [(env, name, reset_hook) for name in self._reset_names]
        with self._inference_context(), Hooks(hooks):
            result = method()
            if is_full_reset and self._observer.passes and (gap := self._close_gap()):
                self._follows_up_pass = gap.feeds(self._observer.passes[-1].journal)
        return result

    def _call_step(self, actions: Tree, on_reset: Callable[..., Any]) -> tuple[Any, ...]:
        self._observer.forget()
        result = self._read_step(self._call(lambda: self._native_step(actions), on_reset))
        self._in_inference_mode |= _is_inference(result[0])
        self._extras = result[4]
        return result

    def _native_step(self, actions: Tree) -> Any:
        return self.native.step(actions)

    def _read_step(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise UnsupportedError(
                f"{type(self.native).__name__}.step() must return five values: observation, "
                "reward, terminated, truncated and info."
            )
        return tuple(result)

    def _on_own_reset(self, call: ResetCall, reset: Callable[[], T]) -> T:
        """A reset that runs where and as the env calls it."""
        if self._reset_call is None or not self._reset_call.names_rows:
            self._reset_call = call
        if not self._is_full_reset or call.is_empty:
            return self._run_reset(reset)
        saver, rows = self._observer.save_rows, Rows(call.mask, call.mask.nonzero()[:, 0])
        saver.axes.ids_are_plain = call.names_rows and not isinstance(call.given, torch.Tensor)
        with saver.learning_axes(rows, [call.given]):
            result = self._run_reset(reset)
        self._observer.forget()
        self._outputs = []
        self._watch_gap()
        return result

    def _watch_gap(self) -> None:
        self._gap, self._has_just_reset = Gap(self._scope), True

    def _run_reset(self, reset: Callable[[], T]) -> T:
        self._is_resetting = True
        result = reset()
        self._is_resetting = False
        return result

    def _reset_like(self, call: ResetCall | None, rows: Rows) -> Any:
        call = call or self._reset_call or ResetCall(self._native_reset, (), {}, self._no_rows)
        args, kwargs = call.arguments_for(rows)
        return self._run_reset(lambda: self._native_reset(*args, **kwargs))

    def _on_pass(self, *args: Any, **kwargs: Any) -> Tree:
        call = PassCall(self._run_native_pass, *args, **kwargs)
        if self._is_resetting or self._observer.is_observing:
            return call()
        self._in_inference_mode |= torch.is_inference_mode_enabled()
        follows_reset, self._has_just_reset = self._has_just_reset, False
        gap = self._close_gap()
        return self._observe(call, follows_reset, gap if follows_reset else None)

    def _observe(self, call: PassCall, follows_reset: bool, gap: Gap | None) -> Tree:
        """``gap`` is what ran since a reset, if that changed anything."""
        obs = self._observer.observe(call, notes_reads=gap is not None or self._is_full_reset)
        self._outputs.append(PassOutput(obs))
        if self._is_full_reset:
            self._prepares_pass = self._feeds_pass(gap) if follows_reset else self._prepares_pass
            self._gap = Gap(self._scope)
        return obs

    def _close_gap(self) -> Gap | None:
        gap, self._gap = self._gap, None
        changed_tensors = gap is not None and gap.close()
        self._gap_did_anything = changed_tensors or (gap is not None and gap.changed_attributes())
        return gap if changed_tensors else None

    def _feeds_pass(self, gap: Gap | None) -> bool:
        return gap is not None and gap.feeds(self._observer.passes[-1].journal)

    def _needs_code_between(self) -> bool:
        """Whether ``_reset_idx`` and then the pass alone would start an episode wrongly."""
        return self._prepares_pass

    def _learn_passes(self, obs: Tree) -> None:
        """Call after the env's own ``step`` or ``reset``."""
        if not self._outputs:
            return
        self._pass_calls = [each.call for each in self._observer.passes]  # type: ignore[misc]
        for index in range(-1, -len(self._outputs) - 1, -1):
            if self._outputs[index].is_returned_in(obs):
                self._returned_pass = index
                return
        if self._resets_by_index():
            raise self._refusal(
                f"{type(self.native).__name__} changes the observation after _get_observations() "
                "returns it, so the first one after a reset would lack that change. Move the "
                "change into _get_observations()."
            )

    def _repeat_passes(self, calls: list[PassCall] | None = None) -> Tree:
        """For a look: a copy of the observation."""
        outputs = [copy_tree(call()) for call in calls or self._pass_calls]
        return outputs[max(self._returned_pass, -len(outputs))]

    def _reset_by_index(
        self, rows: Rows, seed: int | None, reset: Callable[[], Any]
    ) -> tuple[Tree, Info]:
        """Take back the last passes, run ``reset`` for ``rows``, and observe again."""
        observer = self._observer

        def reset_and_observe() -> Tree:
            observer.check(self._repeat_passes)
            observer.require_repeatable()
            reset()
            outputs = [copy_tree(self._observe(call, False, None)) for call in self._pass_calls]
            return outputs[max(self._returned_pass, -len(outputs))]

        if not observer.passes:  # then no hook may have seen in which mode the env steps
            self._in_inference_mode |= self._holds_inference_tensors()
        with self._inference_context():
            if not observer.passes:
                self._check_unseen_pass()
            if rows.is_partial and not observer.why_unrepeatable:
                observer.learn_axes(self._repeat_passes)
            obs = observer.redo(
                rows, seed, lambda: self._call(reset_and_observe, self._on_own_reset)
            )
        return obs, self.info_from_extras(getattr(self.native, "extras", self._extras))

    def _check_unseen_pass(self) -> None:
        """A pass that was not seen cannot be taken back, so a second one must change nothing."""
        twice = self._observer.look(lambda: [self._repeat_passes() for _ in range(2)])
        if not agree(*twice):
            self._observer.rule_out(UNSEEN_PASS)

    def _refuse_if(self, has_code: bool, code: str) -> None:
        if has_code:
            raise self._refusal(
                f"{type(self.native).__name__} {code}, and no look or reset from outside can run "
                "that code. Move it into _get_observations(), and call that as a method of self."
            )

    def _find_methods(self) -> None:
        """Before each call, since a user can replace one at any time."""
        found = [getattr(self.native, name, _no_pass) for name in self.method_names]
        if found != [self._native_pass, self._native_reset]:
            self._native_pass, self._native_reset = found
            pass_names, self._reset_names = map(self._names_of, self.method_names)
            self._pass_hooks = [(self.native, name, self._on_pass) for name in pass_names]

    def _run_native_pass(self, *args: Any, **kwargs: Any) -> Tree:
        return self._native_pass(*args, **kwargs)

    def _names_of(self, method: str) -> list[str]:
        return names_of_method(self.native, method) if hasattr(self.native, method) else []

    def _reset_takes(self, name: str) -> bool:
        return takes_keyword(self.native.reset, name)

    def _reset_keywords(self, seed: Seed, options: dict[str, Any]) -> dict[str, Any]:
        keywords: dict[str, Any] = {"options": options} if options else {}
        if seed is not None and self._reset_takes("seed"):
            keywords["seed"] = seed
        return keywords

    def _call_reset(self, seed: Seed, options: dict[str, Any], **rows: Any) -> tuple[Tree, Any]:
        result = self.native.reset(**self._reset_keywords(seed, options), **rows)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UnsupportedError(
                f"{type(self.native).__name__}.reset() must return (observation, info)."
            )
        return result

    def _sample_observation(self) -> Tree:
        """An observation to fit the space to, taken without a trace."""
        # Many tasks can observe only once a reset has made their buffers.
        with suppress(Exception):
            return self._observer.probe(self._run_native_pass)
        return self._observer.look(lambda: tree_map(_copy_leaf, self._call_reset(None, {})[0]))


def _is_inference(obs: Tree) -> bool:
    return any(isinstance(leaf, torch.Tensor) and leaf.is_inference() for leaf in tree_leaves(obs))


def _copy_leaf(leaf: Any) -> Any:
    """What is not a tensor passes through, to be refused by name."""
    return copy_tensor(leaf) if isinstance(leaf, torch.Tensor) else leaf


def _no_pass() -> Tree:
    raise NotImplementedError
