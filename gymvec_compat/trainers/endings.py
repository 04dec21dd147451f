"""What a trainer learns of an episode's last step: its info, and nothing that has diverged."""

import functools
import operator
from typing import Any

import numpy as np
import torch
from torch.linalg import vector_norm

from gymvec_compat.arrays.info import Info, is_log, is_mask_key, is_per_row
from gymvec_compat.arrays.rows import per_row, put_tensor_rows, take_tensor_rows
from gymvec_compat.arrays.transfer import as_tensor, on_host
from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map

#: Entries that the adapters work out themselves.
_OWN_KEYS = ("time_outs", "cut_short", "episode")
#: The entry of info that AMP trains on, as it does on observations.
_LEARNT_KEY = "amp_obs"
_FLOAT32_MAX = torch.finfo(torch.float32).max


class DivergenceGuard:
    """Keeps from a learner the kinds of number that only a blown-up row would bring it.

    A loss or a variance cannot be computed from NaN, from an infinity, or from a number whose
    square is infinite. If the task's ordinary observations hold such numbers, the learner has to
    cope with them anyway, and they are valid in final observations too. No GPU is waited for.
    """

    def __init__(self) -> None:
        #: For each array, the largest magnitude shown so far. NaN counts as the largest.
        self._peaks: Tree = None

    def see(self, obs: Tree) -> None:
        """Note a batch that the trainer gets, as it would from the bare env."""
        if self._peaks is None:
            self._peaks = tree_map(lambda _: torch.zeros(()), obs)
        self._peaks = tree_map(_raise_peak, obs, self._peaks)

    def replace(
        self, last: Tree, first: Tree, ids: torch.Tensor, in_place: bool = True
    ) -> tuple[Tree, torch.Tensor]:
        """``last`` with the diverged rows taken from ``first``, and the mask of those rows.

        Only the rows ``ids``, which have ended, are touched: a batch of images takes gigabytes.
        """
        masks = []

        def judge(leaf: Any, peak: torch.Tensor) -> None:
            is_float = leaf is not None and leaf.is_floating_point()
            if is_float and not _is_plain(ended := take_tensor_rows(leaf, ids)):
                masks.append(_is_worse(ended, peak))

        def mend(old: Any, new: Any) -> Any:
            if old is None:
                return None
            ended = take_tensor_rows(old, ids)
            sound = take_tensor_rows(new, ids).where(per_row(worse, ended), ended)
            return put_tensor_rows(old if in_place else old.clone(), ids, sound)

        tree_map(judge, last, self._peaks)
        diverged = ids.new_zeros(len(next(tree_leaves(last))), dtype=torch.bool)
        if not masks:
            return last, diverged
        worse = functools.reduce(operator.or_, masks)
        return tree_map(mend, last, first), diverged.index_copy_(0, ids, worse)


def is_plain(tree: Tree) -> bool:
    """Whether a quick look shows that nothing in ``tree`` can have diverged."""
    return all(map(_is_plain, tree_leaves(tree)))


def bootstrap_values(
    values: torch.Tensor, time_outs: torch.Tensor, running: torch.Tensor
) -> torch.Tensor:
    """The final observations' ``values`` at time-outs, and zero elsewhere.

    A value that would spoil the loss, as none of the ``running`` rows' does, is zero too.
    """
    spoils = _is_worse(values, vector_norm(running, torch.inf))
    return values.where(time_outs > per_row(spoils, time_outs), 0.0)


def _is_plain(leaf: Any) -> bool:
    """On the host, one look spares most steps the rest. On a GPU it would mean a wait."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind != "f" or float(np.vdot(leaf, leaf)) < _FLOAT32_MAX
    if leaf is None or not leaf.is_floating_point() or not leaf.numel():
        return True
    return on_host(leaf.device) and (norm := float(vector_norm(leaf))) * norm < _FLOAT32_MAX


def _raise_peak(leaf: Any, peak: torch.Tensor) -> torch.Tensor:
    if _is_plain(leaf):
        return peak
    new = vector_norm(as_tensor(leaf), torch.inf)
    return torch.maximum(new, peak.to(new.device))


def _is_worse(batch: torch.Tensor, peak: torch.Tensor) -> torch.Tensor:
    """The rows that hold a worse kind of number than ``peak``."""
    rows = vector_norm(batch.reshape(len(batch), -1), torch.inf, dim=1)
    sizes = torch.cat([rows, peak.to(rows.device).view(1)]).float()
    # An ordinary number passes all three tests, one whose square overflows two, an infinity one.
    passed = torch.stack([sizes.square() < torch.inf, sizes < torch.inf, sizes <= torch.inf]).sum(0)
    return passed[:-1] < passed[-1]


def last_step_entries(info: Info, diverged: torch.Tensor) -> Info:
    """The per-row arrays of a Same-Step ``info``, with each ended row's from before its reset.

    An entry that has blown up with a ``diverged`` row stays as the bare env shows it.
    """
    return _entries_before_reset(info, info.get("final_info", {}), diverged)


def _entries_before_reset(info: Info, final: Info, diverged: torch.Tensor) -> Info:
    entries: Info = {}
    for key, last in final.items():
        if is_mask_key(key, final) or key in _OWN_KEYS or f"_{key}" not in final:
            continue
        rows, first = final[f"_{key}"], info.get(key)
        if first is None:
            entries[key], entries[f"_{key}"] = last, rows
        elif isinstance(last, dict) and isinstance(first, dict):
            entries[key] = first | _entries_before_reset(first, last, diverged)
        elif isinstance(last, torch.Tensor) and isinstance(first, torch.Tensor):
            if (last.shape, last.dtype) == (first.shape, first.dtype):
                kept = rows
                if not _is_plain(last):
                    blown_up = _is_worse(last, vector_norm(first, torch.inf))
                    kept = rows > (blown_up if key == _LEARNT_KEY else blown_up & diverged)
                entries[key] = last.where(per_row(kept, last), first)
        elif is_per_row(first, len(rows), or_list=True) and not isinstance(first, torch.Tensor):
            entries[key] = merged = list(first) if isinstance(first, tuple) else first.copy()
            for row in rows.nonzero()[:, 0].tolist():
                merged[row] = last[row]
        if key in entries and f"_{key}" in info:
            entries[f"_{key}"] = info[f"_{key}"] | rows
    return entries


def task_log(info: Info) -> Info:
    """The task's log, from under either usual key."""
    logs = (info[key] for key in ("log", "episode") if key in info and is_log(key, info))
    return {name: value for log in logs if isinstance(log, dict) for name, value in log.items()}
