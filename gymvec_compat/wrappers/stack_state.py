"""All the normalisers of a stack at once: saving, loading and freezing them.

Each function takes a vector env, or a trainer's adapter of one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gymnasium.vector import VectorEnv
from gymnasium.wrappers import vector

from gymvec_compat.core.layers import whole_stack
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.normalize import Normalizer, check_version

_VERSION = 1


def state_dict(envs: Any) -> dict[str, Any]:
    """A copy of the statistics of every normaliser in ``envs``, for ``torch.save``.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> stack = [wrappers.NormalizeObservation, wrappers.NormalizeReward]
        >>> envs = wrap(testing.SameStepCounterEnv(), wrappers=stack)
        >>> len(wrappers.state_dict(envs)["normalizers"])
        2
    """
    return {
        "version": _VERSION,
        "normalizers": [each.state_dict() for each in _saved_normalizers(envs)],
    }


def load_state_dict(envs: Any, state: Mapping[str, Any]) -> None:
    """Load what :func:`state_dict` gave, into the same normalisers in the same order.

    If any part does not fit, nothing is loaded.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> trained = wrappers.NormalizeObservation(wrap(testing.SameStepCounterEnv()))
        >>> fresh = wrappers.NormalizeObservation(wrap(testing.SameStepCounterEnv()))
        >>> _ = trained.reset()
        >>> wrappers.load_state_dict(fresh, wrappers.state_dict(trained))
        >>> round(fresh.obs_rms.count)
        3
    """
    normalizers = _saved_normalizers(envs)
    if isinstance(state, Mapping) and "statistics" in state:
        state = {"version": _VERSION, "normalizers": [state]}  # One normaliser's own.
    if not isinstance(state, Mapping) or not isinstance(state.get("normalizers"), list | tuple):
        got = list(state) if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f"Got {got}, which is no saved state. Pass wrappers.state_dict(envs).")
    check_version(state, _VERSION)
    saved = state["normalizers"]
    if len(saved) != len(normalizers):
        names = [type(each).__name__ for each in normalizers]
        raise ValueError(
            f"The state is of {len(saved)} normalisers, but this env has {names}. Make it with "
            "the wrappers that the state was saved from."
        )
    loads = [each._prepare_load(part) for each, part in zip(normalizers, saved, strict=True)]
    for load in loads:
        load()


@contextmanager
def frozen(envs: Any) -> Iterator[Any]:
    """Within this, no normaliser of ``envs`` learns, be it this package's or Gymnasium's.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.NormalizeObservation(wrap(testing.SameStepCounterEnv()))
        >>> with wrappers.frozen(envs):
        ...     _ = envs.reset()
        >>> round(envs.obs_rms.count), envs.update_running_mean
        (0, True)
    """
    before = [(each, each.update_running_mean) for each in _normalizers(envs)]
    try:
        for each, _ in before:
            each.update_running_mean = False
        yield envs
    finally:
        for each, was_learning in before:
            each.update_running_mean = was_learning


def _normalizers(envs: Any) -> list[Any]:
    """From the inside out, as ``wrappers=`` lists them."""
    if not isinstance(envs, VectorEnv):
        envs = getattr(envs, "vector_env", envs)
    if not isinstance(envs, VectorEnv):
        raise TypeError(
            f"Got {type(envs).__name__}. Pass a gymnasium.vector.VectorEnv with its wrappers, or "
            "an adapter from gymvec_compat.trainers."
        )
    kinds = (Normalizer, vector.NormalizeObservation, vector.NormalizeReward)
    return [each for each in reversed(whole_stack(envs)) if isinstance(each, kinds)]


def _saved_normalizers(envs: Any) -> list[Normalizer]:
    found = _normalizers(envs)
    for each in found:
        if not isinstance(each, Normalizer):
            name = type(each).__name__
            raise UnsupportedError(
                f"Gymnasium's {name} has no state to save. Use gymvec_compat.wrappers.{name}."
            )
    return found
