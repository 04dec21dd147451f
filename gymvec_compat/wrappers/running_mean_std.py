"""A running mean and variance that stay on the device, and their pooling over ranks."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import torch

from gymvec_compat.arrays.rows import per_row, take_tensor_rows
from gymvec_compat.arrays.transfer import Gatherer, as_tensor, on_host

# Gymnasium starts from mean 0 and variance 1, with this weight.
_PRIOR_COUNT = 1e-4
#: The distance from the mean, in units of sqrt(var + 1), at which a final observation's weight
#: starts to fall. See ``_final_weights``.
_FAR = 1e3


class Sample(NamedTuple):
    batch: torch.Tensor
    #: A mask of the rows that count; ``None`` means all.
    rows: torch.Tensor | None = None
    #: A mask of the rows that are final observations, which a bare env would have hidden.
    finals: torch.Tensor | None = None


class Moments(NamedTuple):
    """Float64 tensors of one shape, never changed in place."""

    mean: torch.Tensor
    var: torch.Tensor
    #: One count for each element, as a ray that misses leaves out its own element alone.
    weight: torch.Tensor

    def to(self, device: torch.device) -> "Moments":
        return Moments(*(each.to(device) for each in self))


class RunningMeanStd:
    """``mean``, ``var`` and ``count`` read as copies in the env's array type, and can be set."""

    def __init__(self, shape: tuple[int, ...], is_numpy: bool) -> None:
        zeros = torch.zeros(shape, dtype=torch.float64)
        self.is_numpy = is_numpy
        self.moments = Moments(zeros, zeros + 1, zeros + _PRIOR_COUNT)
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
        """The count of the element that has been finite most often."""
        return float(self.moments.weight.max()) if self.moments.weight.numel() else 0.0

    @count.setter
    def count(self, value: float) -> None:
        self._set("weight", torch.full_like(self.moments.weight, float(value)))

    def on(self, device: torch.device) -> Moments:
        if self.moments.mean.device != device:
            self.moments = self.moments.to(device)
        return self.moments

    def update(self, batch: Any, rows: torch.Tensor | None = None) -> None:
        """Count the rows of ``batch``: those of the mask ``rows``, or all."""
        self.update_with([Sample(as_tensor(batch), rows)])

    def update_with(self, samples: list[Sample]) -> None:
        """Count several batches in one update, without their NaNs and infinities."""
        mean, var, weight = moments = self.on(samples[0].batch.device)
        sums = [_sums_about(moments, *each) for each in samples]
        count, gaps, squares = (reduce(operator.add, each) for each in zip(*sums, strict=True))
        total = weight + count
        shift = gaps.div_(total)
        # The mean square about the old mean, less the square of how far the mean moves.
        var = squares.addcmul_(var, weight).div_(total).addcmul_(shift, shift, value=-1)
        self.moments = Moments(mean + shift, var.clamp_(min=0), total)

    def _copy_out(self, tensor: torch.Tensor) -> Any:
        return tensor.cpu().numpy().copy()[()] if self.is_numpy else tensor.clone()

    def _set(self, name: str, value: Any) -> None:
        old, new = getattr(self.moments, name), as_tensor(value).detach()
        if new.shape != old.shape:
            raise ValueError(f"Got shape {tuple(new.shape)}. Pass shape {tuple(old.shape)}.")
        self.moments = self.shared = self.moments._replace(**{name: new.to(old, copy=True)})


def _sums_about(
    moments: Moments, batch: torch.Tensor, rows: torch.Tensor | None, finals: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each element, the float64 sums of the weights, of the gaps to the mean and of squares."""
    if rows is not None and on_host(batch.device):
        ids, rows = rows.cpu().nonzero().squeeze(1), None
        batch, finals = take_tensor_rows(batch, ids), None if finals is None else finals.cpu()[ids]
    gaps = batch.detach().to(torch.float64, copy=True).sub_(moments.mean)
    # On a GPU, picking the rows out would make the host wait to learn how many there are.
    weights = None if rows is None else rows.to(gaps.device)
    if finals is not None and batch.is_floating_point() and batch.numel():
        of_finals = _final_weights(gaps, moments.var)
        of_all = of_finals if rows is finals else of_finals.where(finals.to(gaps.device), 1.0)
        weights = of_all if weights is None else of_all.mul_(weights)
    finite = gaps.nan_to_num(0.0, 0.0, 0.0)
    counts = gaps.eq_(finite)
    if weights is None:
        return counts.sum(0), finite.sum(0), finite.square_().sum(0)
    weighted = finite * counts.mul_(per_row(weights, counts))
    return counts.sum(0), weighted.sum(0), weighted.mul_(finite).sum(0)


def _final_weights(gaps: torch.Tensor, var: torch.Tensor) -> torch.Tensor:
    """How much each row counts as a final observation: 1 unless it is far out, and 0 with a NaN.

    One sample cannot tell a hard impact from a row that has blown up, so none is ruled out. The
    weight falls faster than the square of the distance grows, so the farther a row is, the less it
    adds to the variance. A value that recurs widens the variance, and then counts in full.
    """
    squares = gaps.nan_to_num(torch.inf, 0.0, 0.0).square_().div_(var + 1)
    farthest = squares.reshape(len(gaps), -1).amax(1)
    return farthest.div_(_FAR**2).clamp_(min=1).pow_(-1.75)  # The distance to the -3.5.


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
        total = weights.sum(0)
        mean = (weights * means).sum(0) / total
        var = ((weights * (variances + (means - mean).square())).sum(0) / total).clamp_(min=0)
        old = each.moments.mean
        pooled = Moments(*(part.view(old.shape) for part in (mean, var, total)))
        each.moments = each.shared = pooled.to(old.device)
