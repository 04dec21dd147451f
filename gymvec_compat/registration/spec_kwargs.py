"""Getting ``wrappers=`` past stock ``make_vec``, without patching it.

``make_vec`` raises if ``wrappers`` meets a vector entry point. But first it pops
``vectorization_mode`` and then ``wrappers`` from a copy of the spec's kwargs, with the caller's
values as defaults, and what is left goes to the entry point. So kwargs that keep the wrappers
and report none deliver them. This is the only place that leans on that order.
"""

from typing import Any

from gymnasium.envs.registration import EnvSpec, VectorizeMode

_ENTRY_POINT_MODES = (None, VectorizeMode.VECTOR_ENTRY_POINT, "vector_entry_point")


class SpecKwargs(dict[str, Any]):
    _uses_entry_point = False
    _spec: EnvSpec | None = None

    def skip_wrappers_of(self, spec: EnvSpec) -> None:
        """``make_vec`` also raises on a spec's ``additional_wrappers``, such as ManiSkill's limit.

        It copies the spec with these kwargs in it, so the copy of ``_spec`` is the one it checks.
        """
        self._spec = spec

    def pop(self, key: str, *default: Any) -> Any:
        if key == "wrappers" and self._uses_entry_point:
            if self._spec is not None:
                self._spec.additional_wrappers = ()
            (given,) = default
            if given or not isinstance(given, list | tuple):
                # The spec of a wrapped env has wrappers already. The caller's go on top.
                self[key] = [*self[key], *given] if key in self else given
            return []
        value = super().pop(key, *default)
        if key == "vectorization_mode":
            self._uses_entry_point = value in _ENTRY_POINT_MODES
        return value

    def copy(self) -> "SpecKwargs":
        """``envs.spec`` gets a copy, and ``make_vec(envs.spec)`` needs the same help."""
        return SpecKwargs(self)
