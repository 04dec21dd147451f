"""Finished episodes, and their means with confidence intervals."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

_MANY_DEGREES = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One finished episode. Every value is plain Python.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", max_episode_steps=2)
        >>> (episode,) = gymvec_compat.evaluate(envs, "random", episodes=1).episodes
        >>> episode.scenario, episode.length, episode.truncated
        ('default', 2, True)
    """

    policy: str
    scenario: str
    replica: int
    #: The seed of its reset, if its scenario has one.
    seed: int | None
    total_reward: float
    length: int
    terminated: bool
    truncated: bool
    #: ``None`` unless ``evaluate`` was given ``success``.
    success: bool | None
    #: The last step's value for each of ``info_keys``; ``None`` where it had none.
    info: dict[str, Any]


@dataclass(frozen=True)
class Estimate:
    """A mean and its confidence interval. Bounds that the data cannot give are NaN.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", max_episode_steps=2)
        >>> gymvec_compat.evaluate(envs, "random", episodes=1).summary().length
        Estimate(mean=2.0, low=nan, high=nan, count=1)
    """

    mean: float
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Summary:
    """The means over some episodes.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=2, max_episode_steps=2)
        >>> summary = gymvec_compat.evaluate(envs, "random", episodes=4).summary()
        >>> summary.episodes, summary.length.mean, summary.success
        (4, 2.0, None)
    """

    episodes: int
    total_reward: Estimate
    length: Estimate
    #: The share of successes; ``None`` if success was not measured.
    success: Estimate | None
    #: The means of the info values that are numbers or booleans.
    info: dict[str, Estimate]


class Group(NamedTuple):
    """One policy's episodes in one scenario or, under ``None``, in all."""

    scenario: str | None
    policy: str
    episodes: list[Episode]
    summary: Summary


def summarize(episodes: Sequence[Episode], confidence: float) -> Summary:
    info = {}
    for key in dict.fromkeys(key for each in episodes for key in each.info):
        values = [each.info[key] for each in episodes if each.info.get(key) is not None]
        if values and all(isinstance(value, bool) for value in values):
            info[key] = _share_of(values, confidence)
        elif values and all(isinstance(value, numbers.Real) for value in values):
            info[key] = mean_of(values, confidence)
    successes = [each.success for each in episodes if each.success is not None]
    return Summary(
        episodes=len(episodes),
        total_reward=mean_of([each.total_reward for each in episodes], confidence),
        length=mean_of([each.length for each in episodes], confidence),
        success=_share_of(successes, confidence) if successes else None,
        info=info,
    )


def mean_of(values: Sequence[float], confidence: float) -> Estimate:
    """Student's t interval."""
    _check_confidence(confidence)
    count = len(values)
    if count < 2:
        return Estimate(float(values[0]) if count else math.nan, math.nan, math.nan, count)
    with np.errstate(invalid="ignore", over="ignore"):
        mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    margin = _t_quantile(confidence, count - 1) * spread / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin, count)


def _share_of(values: Sequence[bool], confidence: float) -> Estimate:
    """Wilson's interval, which keeps a width when every episode succeeds or none does."""
    _check_confidence(confidence)
    count, z = len(values), NormalDist().inv_cdf((1 + confidence) / 2)
    share, weight = sum(values) / count, z * z / count
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    low, high = (0.0 if share == 0 else centre - margin), (1.0 if share == 1 else centre + margin)
    return Estimate(share, low, high, count)


def _check_confidence(confidence: float) -> None:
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
