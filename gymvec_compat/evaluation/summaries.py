"""Finished episodes, and their means with confidence intervals. SciPy is slow to import."""

import functools
import math
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DEFAULT_POLICY, DEFAULT_SCENARIO = "policy", "default"
MEASURES = ("total_reward", "length", "success")


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One finished episode. Every value is plain Python."""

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
    """A mean of ``count`` values, and its confidence interval. One value gives NaN bounds."""

    mean: float
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Summary:
    """The means over a policy's episodes, or over the runs of a group."""

    episodes: int
    total_reward: Estimate
    length: Estimate
    #: The share of successes; ``None`` if success was not measured.
    success: Estimate | None
    #: The means of the info values that are numbers or booleans.
    info: dict[str, Estimate]


class Run(NamedTuple):
    """One policy's means. They are one value of its group, however many episodes they cover."""

    #: The seed that it was trained with.
    seed: int | None
    episodes: int
    total_reward: float
    length: float
    success: float | None
    info: dict[str, float]


#: What is averaged: a policy's episodes, or a group's runs.
Sample: TypeAlias = Sequence[Episode] | Sequence[Run]


def run_of(seed: int | None, episodes: Sequence[Episode]) -> Run:
    means = summarize(episodes, 0.95)
    success = None if means.success is None else means.success.mean
    info = {key: each.mean for key, each in means.info.items()}
    return Run(seed, len(episodes), means.total_reward.mean, means.length.mean, success, info)


def values_of(sample: Sample, measure: str) -> list[Any]:
    return [value for each in sample if (value := getattr(each, measure)) is not None]


def summarize(sample: Sample, confidence: float) -> Summary:
    info = {}
    for key in dict.fromkeys(key for each in sample for key in each.info):
        values = [each.info[key] for each in sample if each.info.get(key) is not None]
        if values and all(isinstance(value, numbers.Real) for value in values):
            info[key] = mean_of(values, confidence)
    total_reward, length, success = (mean_of(values_of(sample, m), confidence) for m in MEASURES)
    low, high = np.clip([success.low, success.high], 0, 1).tolist()
    return Summary(
        episodes=sum(each.episodes if isinstance(each, Run) else 1 for each in sample),
        total_reward=total_reward,
        length=length,
        success=replace(success, low=low, high=high) if success.count else None,
        info=info,
    )


def mean_of(values: Sequence[float], confidence: float) -> Estimate:
    """With Student's t interval. Booleans get Wilson's, which keeps a width when all are alike."""
    from scipy import stats

    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ValueError(f"confidence={confidence!r} is not between 0 and 1. For 95%, pass 0.95.")
    count = len(values)
    if count and all(isinstance(value, bool) for value in values):
        return _share_of(sum(values), count, confidence)
    if count < 2:
        return Estimate(float(values[0]) if count else math.nan, math.nan, math.nan, count)
    with np.errstate(invalid="ignore", over="ignore"):
        mean, spread = float(np.mean(values)), float(np.std(values, ddof=1))
    margin = float(stats.t.ppf((1 + confidence) / 2, count - 1)) * spread / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin, count)


def interquartile_mean_of(values: Sequence[float], confidence: float) -> Estimate:
    """With Yuen's interval. A bootstrap's is too narrow for a few runs."""
    mean = mean_of(values, confidence)
    if len(values) < 4 or not math.isfinite(mean.mean):  # Of three values, none is cut.
        return mean
    # SciPy has Yuen's test for two samples only, so the second is zeros.
    return replace(_unpaired(values, [0.0] * len(values), confidence, 0.25), count=len(values))


def difference_of(ones: Sample, others: Sample, measure: str, confidence: float) -> Estimate:
    if not are_paired(ones, others):
        return _unpaired(values_of(ones, measure), values_of(others, measure), confidence, 0)
    a, b = ({_pair(each): getattr(each, measure) for each in s} for s in (ones, others))
    return mean_of([a[key] - b[key] for key in a if key in b], confidence)


def are_paired(ones: Sample, others: Sample) -> bool:
    """Episodes are. Runs are if both groups have the same seeds, each of them once."""
    if not any(isinstance(each, Run) for each in (*ones[:1], *others[:1])):
        return True
    shared = {each.seed for each in ones} & {each.seed for each in others} - {None}
    return len(shared) == len(ones) == len(others)


@functools.lru_cache  # SciPy takes a millisecond, and a report may have thousands of scenarios.
def _share_of(successes: int, count: int, confidence: float) -> Estimate:
    from scipy import stats

    low, high = stats.binomtest(successes, count).proportion_ci(confidence, "wilson")
    return Estimate(successes / count, float(low), float(high), count)


def _pair(each: Episode | Run) -> Any:
    return each.seed if isinstance(each, Run) else (each.scenario, each.replica)


def _unpaired(a: Sequence[float], b: Sequence[float], confidence: float, trim: float) -> Estimate:
    """The difference of the trimmed means, with Welch's interval."""
    from scipy import stats

    difference = mean_of(a, confidence).mean - mean_of(b, confidence).mean
    low = high = math.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # SciPy warns of equal values.
        if min(len(a), len(b)) > 1:
            difference = stats.trim_mean(a, trim) - stats.trim_mean(b, trim)
            test = stats.ttest_ind(a, b, equal_var=False, trim=trim)
            low, high = test.confidence_interval(confidence)
    return Estimate(float(difference), float(low), float(high), len(a) + len(b))
