"""Making mjlab's physics repeat itself, where it does not by itself.

On a GPU, MuJoCo Warp lists contacts in any order, so equal runs round differently and drift apart.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gymvec_compat.testing.checker.batches import Batch

#: MuJoCo's integration state. With the model, it decides all that a step or a forward pass gives.
_STATE = (
    *("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "ctrl", "qfrc_applied"),
    *("xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata"),
)
#: mjlab computes these from the model's other fields, with sums that need not repeat either.
_DERIVED = frozenset({
    "body_subtreemass", "body_invweight0", "dof_invweight0", "actuator_acc0",
    "tendon_length0", "tendon_invweight0",
})  # fmt: skip


class PinnedPhysics:
    """A row that is in a state that it was in before, bit for bit, gets the result it got then.

    Any other state gets the engine's own result, so a difference between two runs still shows.
    """

    def __init__(self) -> None:
        self._results: dict[tuple[str, int, bytes], Batch] = {}

    def attach(self, sim: Any) -> None:
        for name in ("step", "forward"):
            setattr(sim, name, functools.partial(self._call, sim, name, getattr(sim, name)))

    def _call(self, sim: Any, name: str, method: Callable[[], None]) -> None:
        data, rows = sim.wp_data, range(sim.num_envs)
        inputs = [getattr(data, each).numpy() for each in _STATE]
        randomised = sorted(sim.expanded_fields - _DERIVED)
        inputs += [getattr(sim.wp_model, each).numpy() for each in randomised]
        states = (b"".join(each[row].tobytes() for each in inputs) for row in rows)
        keys = [(name, row, hashlib.sha256(state).digest()) for row, state in enumerate(states)]
        method()
        # Whole numbers are counts and addresses, which belong with this call's list of contacts.
        arrays = {field: each.numpy() for field, each in vars(data).items() if _has_rows(each, sim)}
        outputs = {field: each for field, each in arrays.items() if each.dtype.kind == "f"}
        for row, key in enumerate(keys):
            if key not in self._results:
                self._results[key] = {field: np.array(each[row]) for field, each in outputs.items()}
            for field, first in self._results[key].items():
                outputs[field][row] = first
        for field, each in outputs.items():
            getattr(data, field).assign(each)


def _has_rows(value: Any, sim: Any) -> bool:
    return hasattr(value, "assign") and value.size > 0 and value.shape[0] == sim.num_envs
