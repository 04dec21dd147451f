"""What the two normalisers share: freezing, saving and pooling their statistics."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium.error import InvalidBound

from gymvec_compat.arrays.transfer import Gatherer, as_tensor
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._moments import Moments, RunningMeanStd, pool

_VERSION = 1
_FIELDS = ("mean", "var", "count")


class Normalizer(Wrapper):
    _counts_steps = True
    #: Set to ``False`` to freeze the statistics, as for an evaluation.
    update_running_mean: bool = True

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        self._gatherer = Gatherer()

    def state_dict(self) -> dict[str, Any]:
        """A copy of the statistics, as CPU tensors, for ``torch.save``."""
        statistics = {
            name: {key: part.cpu().clone() for key, part in zip(_FIELDS, each.moments, strict=True)}
            for name, each in self._statistics().items()
        }
        return {"version": _VERSION, "statistics": statistics}

    @outside_inference_mode
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over saved statistics, from any number of rows, device or array type."""
        own, name = self._statistics(), type(self).__name__
        remedy = f"Pass the state_dict() of a {name} on an env with the same spaces."
        if not isinstance(state_dict, Mapping) or "statistics" not in state_dict:
            got = list(state_dict) if isinstance(state_dict, Mapping) else type(state_dict).__name__
            raise ValueError(f"Got {got}, which is not a normaliser's state. {remedy}")
        if state_dict.get("version") != _VERSION:
            raise ValueError(
                f"The state has format version {state_dict.get('version')!r}, but version "
                f"{_VERSION} is expected. Upgrade gymvec-compat to the release that saved it."
            )
        saved = state_dict["statistics"]
        if set(saved) != set(own):
            raise ValueError(f"The state is for {list(saved)}, not {list(own)}. {remedy}")
        loaded = {key: _read(key, saved[key], each.moments, remedy) for key, each in own.items()}
        for key, moments in loaded.items():
            own[key].moments = own[key].shared = moments

    @outside_inference_mode
    def pool_statistics(self, group: Any = None) -> None:
        """Share the statistics over ``torch.distributed`` ranks. Every rank must call it.

        It may be called again and again: each sample still counts once. Without a process group
        it does nothing, so one script serves one process or many.
        """
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            pool(list(self._statistics().values()), group, self._gatherer)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        raise NotImplementedError

    def _learn_arrays(self, obs: Tree) -> None:
        super()._learn_arrays(obs)
        for each in self._statistics().values():
            each.is_numpy = self._is_numpy


def check_epsilon(epsilon: float) -> float:
    if not epsilon > 0:
        raise InvalidBound(f"epsilon={epsilon!r} is not above 0. Pass one such as 1e-8.")
    return epsilon


def _read(name: str, saved: Any, own: Moments, remedy: str) -> Moments:
    parts = []
    for key, old in zip(_FIELDS, own, strict=True):
        new = as_tensor(saved[key]) if key in saved else None
        if new is None or new.shape != old.shape:
            got = "is missing" if new is None else f"has shape {tuple(new.shape)}"
            raise ValueError(
                f"The state's {key} of {name} {got}, but shape {tuple(old.shape)} is expected. "
                f"{remedy}"
            )
        parts.append(new.detach().to(old, copy=True))
    return Moments(*parts)
