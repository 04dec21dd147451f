"""At a release, ``python write_reports.py reports VERSION`` saves these evaluations, to be kept."""

import itertools
import sys
import warnings

import numpy as np

import gymvec_compat
from gymvec_compat import Scenario, evaluate, wrappers
from gymvec_compat.testing import CounterTask, SameStepCounterEnv

TASK = CounterTask((2, 3, 5), endings=("terminated", "truncated", "both"), uses_actions=True)


def constant(value):
    return lambda obs: np.full((len(obs), 1), value, np.float32)


def comparison(out):
    return evaluate(
        SameStepCounterEnv(TASK),
        {"idle": constant(0), "push": constant(0.5)},
        scenarios=[Scenario("calm"), Scenario("böig", seed=7)],
        replicas=2,
        max_steps=4,
        success=lambda end: end.terminated,
        info_keys=["count"],
        out=out,
    )


def interrupted(out):
    """Its returns are infinite, and Ctrl-C comes before the longest episode ends."""
    calls = itertools.count()

    def policy(obs):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return constant(0)(obs)

    envs = wrappers.TransformReward(gymvec_compat.wrap(SameStepCounterEnv(TASK)), lambda r: r / 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The evaluation was interrupted")
        return evaluate(envs, policy, episodes=3, out=out)


def seeds(out):
    """Two groups of two runs."""
    policies = {
        f"{name}-{s}": constant(v * s) for name, v in (("a", 0.1), ("b", 0.2)) for s in (1, 2)
    }
    groups = {name: {f"{name}-{seed}": seed for seed in (1, 2)} for name in "ab"}
    # The list of packages would be that of whoever made the release.
    about = {"packages": {}}
    return evaluate(SameStepCounterEnv(TASK), policies, 3, groups=groups, provenance=about, out=out)


if __name__ == "__main__":
    folder, release = sys.argv[1:]
    for run in (comparison, interrupted, seeds):
        run(f"{folder}/{release}-{run.__name__}.json")
