"""One built env, converted to each mode in a fork, against the oracle."""

import re
import warnings

import numpy as np
import torch

import gymvec_compat
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, as_numpy, rows_of
from tests_real.sweep import oracle
from tests_real.sweep.forks import Failed, forked

_VALUES = ("obs", "reward", "terminated", "truncated")


class Wrong(Exception):
    pass


def judge(env, limit):
    """A verdict for each mode."""
    return {mode.value: _verdict(env, limit, mode) for mode in MODES}


def _verdict(env, limit, mode):
    try:
        first, steps, approximations = forked(_run_converted, env, limit, mode)
    except Failed as failure:
        if failure.kind == "UnsupportedError":
            return {"verdict": "refused", "why": failure.message}
        return {"verdict": "crashed", "why": str(failure)}
    try:
        facts = _JUDGES[mode](env, limit, first, steps)
        if not facts["finals"]:
            raise Wrong("no final observation was compared")
    except Wrong as wrong:
        return {"verdict": "wrong", "why": str(wrong)}
    except Failed as failure:
        return {"verdict": "not judged", "why": f"the oracle failed with {failure}"}
    if approximations:
        return {"verdict": "approximate", "why": ", ".join(approximations), **facts}
    return {"verdict": "exact", **facts}


def _run_converted(env, limit, mode):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        envs = gymvec_compat.wrap(env, autoreset_mode=mode)
        first, steps = oracle.start(envs, env, limit), []
        for index in range(oracle.STEPS):
            result = envs.step(oracle.actions(env, index))
            step = oracle.as_step(result)._replace(final=as_numpy(result[4].get("final_obs")))
            if mode is DISABLED and step.ended.any():
                obs, _ = envs.reset(seed=index, options={"reset_mask": torch.tensor(step.ended)})
                step = step._replace(after_reset=as_numpy(obs))
            steps.append(step)
    warned = [str(w.message) for w in caught if w.category is gymvec_compat.ApproximationWarning]
    return first, steps, sorted({re.search(r"'(\w+)'", message)[1] for message in warned})


def _judge_same_step(env, limit, first, steps):
    endings = [index for index, step in enumerate(steps) if step.ended.any()]
    bare_first, bare = forked(oracle.run_same_step, env, limit, endings)
    _require_same(first, bare_first, "the first observation")
    last_log = None
    for index, (ours, theirs) in enumerate(zip(steps, bare, strict=True)):
        _require_same_step(ours, theirs, index)
        # The bare env repeats old entries, which the layer leaves out.
        old = theirs.log if last_log is None and index not in endings else last_log or {}
        new = {key for key in theirs.log if key not in old or difference(theirs.log[key], old[key])}
        keys = sorted(new | ours.log.keys())
        logs = ({key: step.log.get(key) for key in keys} for step in (ours, theirs))
        _require_same(*logs, f"the log of step {index}")
        last_log = theirs.log
    for index in endings:
        rows = steps[index].ended
        if steps[index].final is None:
            raise Wrong(f"step {index} has no final_obs")
        final = rows_of(steps[index].final, rows)
        _require_same(final, rows_of(bare[index].final, rows), f"final_obs of step {index}")
    return _counts([(step.ended, step.terminated) for step in steps])


def _judge_next_step(env, limit, first, steps):
    expected_first, expected = forked(oracle.run_next_step, env, limit)
    _require_same(first, expected_first, "the first observation")
    endings = _judge_first_episodes(steps, expected)
    try:
        _judge_resetting_steps(steps, expected, endings)
    except Wrong:
        if not isinstance(getattr(env, "actions", None), torch.Tensor):
            raise
        _judge_resetting_steps(steps, forked(oracle.run_next_step, env, limit, True)[1], endings)
    return _counts(endings)


def _judge_resetting_steps(steps, expected, endings):
    for index, (rows, _) in enumerate(endings[:-1], start=1):
        _require_same_step(steps[index], expected[index], f"{index}, which resets,", rows)


def _judge_disabled(env, limit, first, steps):
    first_ending = next((i for i, step in enumerate(steps) if step.ended.any()), None)
    expected_first, expected = forked(oracle.run_disabled, env, limit, first_ending)
    _require_same(first, expected_first, "the first observation")
    endings = _judge_first_episodes(steps, expected)
    for index, (ours, theirs) in enumerate(zip(steps, expected, strict=True)):
        if ours.ended.any():
            pair = (rows_of(obs, ~ours.ended) for obs in (ours.after_reset, ours.obs))
            _require_same(*pair, f"what other rows show after the reset of step {index}")
            if theirs.after_reset is not None:
                pair = (rows_of(step.after_reset, ours.ended) for step in (ours, theirs))
                _require_same(*pair, f"the new episode's observation after step {index}")
    return _counts(endings)


_JUDGES = {SAME_STEP: _judge_same_step, NEXT_STEP: _judge_next_step, DISABLED: _judge_disabled}


def _judge_first_episodes(steps, expected):
    """For each step, the rows whose first episode ended in it, and those that terminated."""
    running, endings = np.ones(oracle.ROWS, dtype=bool), []
    for index, (ours, theirs) in enumerate(zip(steps, expected, strict=True)):
        _require_same_step(ours, theirs, index, running)
        endings.append((running & ours.ended, running & ours.terminated))
        running = running & ~ours.ended
    return endings


def _counts(endings):
    finals, terminations = np.sum(endings, axis=(0, 2)).tolist()
    return {"finals": finals, "terminations": terminations}


def _require_same_step(ours, theirs, index, rows=slice(None)):
    for name in _VALUES:
        pair = (rows_of(getattr(step, name), rows) for step in (ours, theirs))
        _require_same(*pair, f"{name} of step {index}")


def _require_same(ours, theirs, what):
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            _require_same(ours[key], theirs[key], f"{what}, at {key!r},")
    elif off := difference(ours, theirs):
        raise Wrong(f"{what} is off by {off:.2g}")


def difference(ours, theirs):
    """The largest between two nests of arrays: 0 if they are equal, and infinite if unlike."""
    if type(ours) is not type(theirs):
        return np.inf
    if isinstance(ours, dict):
        alike = ours.keys() == theirs.keys()
        return (
            difference(*(tuple(d[key] for key in ours) for d in (ours, theirs)))
            if alike
            else np.inf
        )
    if isinstance(ours, tuple | list):
        return max(map(difference, ours, theirs), default=0) if len(ours) == len(theirs) else np.inf
    if ours is None or np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f"):
        return 0
    if ours.shape != theirs.shape or ours.dtype.kind not in "biuf":
        return np.inf
    gaps = np.abs(ours.astype(float) - theirs)[ours != theirs]
    return float(np.where(np.isnan(gaps), np.inf, gaps).max())
