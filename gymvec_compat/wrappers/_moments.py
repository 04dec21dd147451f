"""A running mean and variance that stay on the device, and their pooling over ranks."""

from typing import Any, NamedTuple

import torch

from gymvec_compat.arrays.rows import per_row, take_rows
from gymvec_compat.arrays.transfer import Gatherer, as_tensor, on_host

# Gymnasium starts from mean 0 and variance 1, with this weight.
_PRIOR_COUNT = 1e-4


class Moments(NamedTuple):
    """Float64 tensors, never changed in place."""

    mean: torch.Tensor
    var: torch.Tensor
    weight: torch.Tensor

    def to(self, device: torch.device) -> "Moments":
        return Moments(*(each.to(device) for each in self))


class RunningMeanStd:
    """``mean``, ``var`` and ``count`` read as copies in the env's array type, and can be set."""

    def __init__(self, shape: tuple[int, ...], is_numpy: bool) -> None:
        zeros = torch.zeros(shape, dtype=torch.float64)
        self.is_numpy = is_numpy
        self.moments = Moments(zeros, zeros + 1, torch.tensor(_PRIOR_COUNT, dtype=torch.float64))
        #: What all ranks had in common when they last pooled or loaded.
        self.shared = self.moments

    @property
    def mean(self) -> Any:
        return self._copy_out(self.moments.mean)

    @mean.setter
    def mean(self, value: Any) -> None:
        self._set("mean", value)

    @property
    def var(self) -> Any:
        return self._copy_out(self.moments.var)

    @var.setter
    def var(self, value: Any) -> None:
        self._set("var", value)

    @property
    def count(self) -> float:
        return float(self.moments.weight)

    @count.setter
    def count(self, value: float) -> None:
        self._set("weight", value)

    def on(self, device: torch.device) -> Moments:
        if self.moments.mean.device != device:
            self.moments = self.moments.to(device)
        return self.moments

    def update(self, batch: Any, rows: torch.Tensor | None = None) -> None:
        """Count the rows of ``batch``: those of the mask ``rows``, or all."""
        batch = as_tensor(batch).detach()
        if rows is not None and on_host(batch.device):
            batch, rows = take_rows(batch, rows.cpu().nonzero().squeeze(1)), None
        if not len(batch):
            return
        new_mean, new_var, added = _batch_moments(batch.to(working_dtype(batch)), rows)
        mean, var, weight = self.on(batch.device)
        total = weight + added
        share, gap = added / total, new_mean - mean
        var = (1 - share) * (var + share * gap.square()) + share * new_var
        self.moments = Moments(mean + share * gap, var, total)

    def _copy_out(self, tensor: torch.Tensor) -> Any:
        return tensor.cpu().numpy().copy()[()] if self.is_numpy else tensor.clone()

    def _set(self, name: str, value: Any) -> None:
        old, new = getattr(self.moments, name), as_tensor(value).detach()
        if new.shape != old.shape:
            raise ValueError(f"Got shape {tuple(new.shape)}. Pass shape {tuple(old.shape)}.")
        self.moments = self.shared = self.moments._replace(**{name: new.to(old, copy=True)})


def working_dtype(batch: torch.Tensor) -> torch.dtype:
    """Float32 where that holds every value, else float64."""
    is_narrow = batch.dtype == torch.float32 or batch.element_size() <= 2
    return torch.float32 if is_narrow else torch.float64


def _batch_moments(batch: torch.Tensor, rows: torch.Tensor | None) -> tuple[Any, Any, Any]:
    if rows is None:
        mean = batch.mean(0)
        return mean.double(), (batch - mean).square_().mean(0).double(), len(batch)
    # Picking the rows out would make the host wait to learn how many there are.
    others, count = ~per_row(rows, batch), rows.sum().to(batch.device)
    divisor = count.clamp(min=1)
    mean = batch.masked_fill(others, 0).sum(0) / divisor
    var = (batch - mean).masked_fill_(others, 0).square_().sum(0) / divisor
    return mean.double(), var.double(), count


def pool(statistics: list[RunningMeanStd], group: Any, gatherer: Gatherer) -> None:
    """Give every rank the statistics of all that the ranks have seen, in one collective call."""
    parts = [part for each in statistics for part in (*each.moments, *each.shared)]
    backend = torch.distributed.get_backend(group)
    device = torch.device("cuda" if "nccl" in backend and "gloo" not in backend else "cpu")
    packed = torch.cat([part.to(device).reshape(-1) for part in parts])
    gathered = gatherer(packed, group)
    columns = iter(torch.split(torch.stack(gathered), [part.numel() for part in parts], dim=1))

    for each in statistics:
        own, shared = (Moments(*(next(columns) for _ in Moments._fields)) for _ in range(2))
        # Every rank's moments hold the shared ones, so take those away for all ranks but one.
        weights = torch.cat([own.weight, shared.weight * (1 / len(gathered) - 1)])
        means, variances = torch.cat([own.mean, shared.mean]), torch.cat([own.var, shared.var])
        total = weights.sum()
        mean = (weights * means).sum(0) / total
        var = ((weights * (variances + (means - mean).square())).sum(0) / total).clamp_(min=0)
        old = each.moments.mean
        pooled = Moments(mean.view(old.shape), var.view(old.shape), total)
        each.moments = each.shared = pooled.to(old.device)
