"""Means with confidence intervals."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from gymvec_compat.evaluation._episode import Episode

_MANY_DEGREES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean and its confidence interval. Bounds that the data cannot give are NaN."""

    mean: float
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Summary:
    """The means over some episodes."""

    episodes: int
    total_reward: Estimate
    length: Estimate
    #: The share of successes; ``None`` if success was not measured.
    success: Estimate | None
    #: The means of the info values that are numbers or booleans.
    info: dict[str, Estimate]


def summarize(episodes: Sequence[Episode], confidence: float) -> Summary:
    info = {}
    for key in dict.fromkeys(key for each in episodes for key in each.info):
        values = [each.info[key] for each in episodes if each.info.get(key) is not None]
        if values and all(isinstance(value, bool) for value in values):
            info[key] = share_of(values, confidence)
        elif values and all(isinstance(value, numbers.Real) for value in values):
            info[key] = mean_of(values, confidence)
    successes = [each.success for each in episodes if each.success is not None]
    return Summary(
        episodes=len(episodes),
        total_reward=mean_of([each.total_reward for each in episodes], confidence),
        length=mean_of([each.length for each in episodes], confidence),
        success=share_of(successes, confidence) if successes else None,
        info=info,
    )


def mean_of(values: Sequence[float], confidence: float) -> Estimate:
    """Student's t interval."""
    check_confidence(confidence)
    count = len(values)
    if count < 2:
        return Estimate(float(values[0]) if count else math.nan, math.nan, math.nan, count)
    with np.errstate(invalid="ignore", over="ignore"):
        mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    margin = _t_quantile(confidence, count - 1) * spread / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin, count)


def share_of(values: Sequence[bool], confidence: float) -> Estimate:
    """Wilson's interval, which keeps a width when every episode succeeds or none does."""
    check_confidence(confidence)
    count, z = len(values), NormalDist().inv_cdf((1 + confidence) / 2)
    share, weight = sum(values) / count, z * z / count
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    low, high = (0.0 if share == 0 else centre - margin), (1.0 if share == 1 else centre + margin)
    return Estimate(share, low, high, count)


def check_confidence(confidence: float) -> None:
    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence={confidence!r} is not between 0 and 1. For 95%, pass 0.95.")


@functools.lru_cache
def _t_quantile(confidence: float, degrees: int) -> float:
    """The t for which ``P(|T| < t)`` is ``confidence``. SciPy is too heavy a dependency for it."""
    if degrees > _MANY_DEGREES:
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_mass(angle, degrees) < confidence else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _t_mass(angle: float, degrees: int) -> float:
    """``P(|T| < sqrt(degrees) * tan(angle))``, which is a finite series for whole degrees."""
    sin, cos = math.sin(angle), math.cos(angle)
    factors = np.arange(2 + degrees % 2, degrees - 1, 2)
    series = 1 + float(np.cumprod((factors - 1) / factors * cos**2).sum())
    if degrees % 2 == 0:
        return sin * series
    return 2 / math.pi * (angle + (degrees > 1) * sin * cos * series)
