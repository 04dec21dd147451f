"""The statistics in a ``model_vecnormalize.pkl``, which ``VecNormalize.load`` would unpickle."""

import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.errors import UnsupportedError


def statistics_file(model: Path) -> Path:
    """As Isaac Lab and SB3's ``CheckpointCallback`` name it."""
    return model.with_name(model.stem.replace("model", "model_vecnormalize", 1) + ".pkl")


def load_statistics(normalizer: Any, path: Path) -> Any:
    """Into a ``VecNormalize``. Returns the saved one's attributes."""
    try:
        with path.open("rb") as file:
            saved = _ArraysOnly(file).load()
        tree_map(_copy, normalizer.obs_rms, saved.obs_rms)
        _copy(normalizer.ret_rms, saved.ret_rms)
    except (pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise UnsupportedError(
            f"{path} is truncated or damaged ({error}). Copy it again."
        ) from None
    return saved


def _copy(own: Any, saved: Any) -> None:
    if np.shape(own.mean) != np.shape(saved.mean):
        raise ValueError(
            f"its normaliser has the shape {np.shape(saved.mean)}, not {own.mean.shape}"
        )
    own.mean, own.var, own.count = saved.mean, saved.var, saved.count


class _Inert(SimpleNamespace):
    """Stands for any class or function in a pickle: it keeps attributes, and does nothing."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        array: Any = np.zeros(1)
        makers: Any = (np.ndarray, np.dtype, array.__reduce__()[0], array.__reduce_ex__(5)[0])
        known = {each.__name__: each for each in (*makers, array[0].__reduce__()[0])}
        return known.get(name, _Inert) if module.partition(".")[0] == "numpy" else _Inert
