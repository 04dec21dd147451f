"""Recording what happens beneath an env's wrappers. The spies stay until the env is closed."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

from gymnasium.vector import SyncVectorEnv

from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.core.describe import describe
from gymvec_compat.testing.checker.bare import native_of, task_reader
from gymvec_compat.testing.checker.batches import to_array
from gymvec_compat.testing.checker.calls import Call, Reader
from gymvec_compat.testing.checker.verdicts import NotExercised


class Spies:
    """They see the unwrapped env's results, its simulator's actions, and its sub-envs' results."""

    def __init__(self, envs: Any) -> None:
        base, native = describe(envs).base, native_of(envs)
        #: Gets the unwrapped env's result of ``step`` and its copy. Gives what the wrappers see.
        self.intercept: Callable[[tuple[Any, ...], Call], tuple[Any, ...]] | None = None
        self._is_wrapped, self._reader = envs is not base, Reader(base, lambda *violation: None)
        self._inner: list[Call] = []
        self._actions: list[Any] = []
        sub_envs = native.envs if isinstance(native, SyncVectorEnv) else []
        self._sub_envs: list[dict[str, Any]] = [{} for _ in sub_envs]
        if self._is_wrapped:
            _replace(base, "step", self._step)
            _replace(base, "reset", self._reset)
        if (task := task_reader(base)) is not None:
            _replace(task, "native_actions", self._native_actions)
        for env, latest in zip(sub_envs, self._sub_envs, strict=True):
            for name in ("step", "reset"):
                _replace(env, name, functools.partial(_call_sub_env, latest, name))

    def add_to(self, call: Call) -> None:
        """Give ``call`` what has been seen since the call before."""
        inner, actions = self._inner if self._is_wrapped else [call], self._actions
        self._inner, self._actions = [], []
        if len(inner) == 1:
            call.inner = inner[0]
            call.inner.draws, call.inner.drew = call.draws, call.drew
            call.inner.native_actions = actions[0] if len(actions) == 1 else None
            call.inner.sub_envs = [latest.copy() for latest in self._sub_envs]

    def _step(self, step: Any, actions: Any) -> Any:
        result = step(actions)
        with contextlib.suppress(NotExercised):  # The wrappers may mend what cannot be read.
            self._inner.append(self._reader.read_step(result))
            return self.intercept(result, self._inner[-1]) if self.intercept else result
        return result

    def _reset(self, reset: Any, *args: Any, **keywords: Any) -> Any:
        mask = (keywords.get("options") or {}).get("reset_mask")
        mask = None if mask is None else to_array(mask).astype(bool)
        result = reset(*args, **keywords)
        with contextlib.suppress(NotExercised):
            self._inner.append(self._reader.read_reset(result, mask))
        return result

    def _native_actions(self, convert: Any, actions: Any) -> Any:
        actions = convert(actions)
        self._actions.append(tree_map(copy.deepcopy, actions))
        return actions


def _replace(owner: Any, name: str, spy: Callable[..., Any]) -> None:
    """``spy`` gets the method that it replaces, and then the arguments."""
    vars(owner)[name] = functools.partial(spy, getattr(owner, name))


def _call_sub_env(
    latest: dict[str, Any], name: str, method: Any, /, *args: Any, **keywords: Any
) -> Any:
    result = method(*args, **keywords)
    latest.pop("reset", None)
    latest[name] = copy.deepcopy(result[0])
    return result
