"""An exception at each call into a simulator in turn, and what must hold after it."""

import collections
import functools
import types

import pytest
import torch
from gymnasium.error import ResetNeeded

from gymvec_compat.state.observer import Observer
from tests.helpers import DISABLED, as_numpy, assert_same

_HOOK_TYPES = (types.FunctionType, types.MethodType, functools.partial)
#: The switches by which adapters hold off a simulator's own autoreset and final observation.
_FLAGS = ("auto_reset", "_autoreset", "_replay_no_auto_reset", "compute_final_obs")


class Tripwire:
    """Counts the calls of some methods, and raises in a chosen one.

    It sits on their classes, since adapters put their hooks on instances. Lay it before ``wrap``.
    """

    def __init__(self, monkeypatch, sites):
        self.sites = set(sites)
        self.arm(None, None)
        # No check of the observation pass, so that all runs make the same calls.
        monkeypatch.setattr(Observer, "is_check_due", False)
        for site, (owner, name) in sites.items():
            monkeypatch.setattr(type(owner), name, self._watched(site, getattr(type(owner), name)))

    def arm(self, point, error):
        """``point`` is a stage of the script, a site, and which of its calls in that stage."""
        self.stage, self.calls = None, collections.Counter()
        self._point, self._error = point, error

    def _watched(self, site, method):
        @functools.wraps(method)
        def call(*args, **kwargs):
            self.calls[self.stage, site] += 1
            is_due = self._point == (self.stage, site, self.calls[self.stage, site])
            # The method has done its work by then, so the simulator is left half way.
            result = method(*args, **kwargs)
            if is_due:
                raise self._error
            return result

        return call


def check_recovery(envs, wire, actions, undisturbed):
    """Fail once at every call that the script makes. ``undisturbed`` is an unharmed rollout."""
    # The first run also verifies the observation pass, so its calls are not those of later runs.
    for _ in range(2):
        wire.arm(None, None)
        _script(envs, wire, actions)
    points = [(*key, n + 1) for key, count in wire.calls.items() for n in range(count)]
    stages, sites, _ = map(set, zip(*points, strict=True))
    assert sites == wire.sites, f"Never called: {wire.sites - sites}"
    assert stages >= {"reset", "ending step", "next step", "masked reset"}, stages

    owners = _objects_within(envs.native)
    as_given = _hooks_and_flags(owners)
    for index, point in enumerate(points):
        errors = [RuntimeError("injected"), KeyboardInterrupt()]
        # One rollout judges both recoveries, so the errors take turns to come last.
        for error in reversed(errors) if index % 2 else errors:
            place = f"after {error!r} at {point}"
            wire.arm(point, error)
            with pytest.raises(type(error)) as raised:
                _script(envs, wire, actions)
            assert raised.value is error, place
            left = dict(_hooks_and_flags(owners).items() ^ as_given.items())
            assert not left, f"{left} {place}"
            wire.arm(None, None)
            with pytest.raises(ResetNeeded, match="failed inside the simulator"):
                envs.step(actions)
            assert not wire.calls, place
        assert_same(_rollout(envs, actions), undisturbed, f"rollout {place}")


def undisturbed_rollout(envs, actions):
    """The second of two, since simulators set some things up in their first reset and step."""
    _rollout(envs, actions)
    return _rollout(envs, actions)


def _rollout(envs, actions):
    """What follows a seeded full reset. That reset's info tells of the episodes before it."""
    results = [as_numpy(envs.reset(seed=0)[0])]
    _time_out_first_row(envs)
    for _ in range(2):
        result = envs.step(actions)
        results += [_comparable(result), _comparable(_reset_ended(envs, result))]
    assert results[1][3][0], "The first row did not time out."
    return results


def _comparable(value):
    """A copy without EmbodiChain's count of all episodes so far, which no seed restarts."""
    if isinstance(value, dict):
        return {key: _comparable(each) for key, each in value.items() if key != "episode_context"}
    return tuple(map(_comparable, value)) if isinstance(value, tuple) else as_numpy(value)


def _script(envs, wire, actions):
    wire.stage = "reset"
    envs.reset(seed=1)
    _time_out_first_row(envs)
    wire.stage = "ending step"
    result = envs.step(actions)
    wire.stage = "reset of ended rows"
    _reset_ended(envs, result)
    wire.stage = "next step"
    envs.step(actions)
    wire.stage = "masked reset"
    envs.reset(seed=2, options={"reset_mask": torch.arange(envs.num_envs) == envs.num_envs - 1})


def _time_out_first_row(envs):
    envs.episode_length_buf = (torch.arange(envs.num_envs) == 0) * (envs.max_episode_length - 1)


def _reset_ended(envs, result):
    if envs.autoreset_mode is DISABLED:
        return envs.reset(options={"reset_mask": result[2] | result[3]})
    return None


def _objects_within(env, depth=4):
    """The env and what its attributes lead to: its config, managers, scene, assets and terms."""
    found, level = {}, [env]
    for _ in range(depth):
        new = {id(each): each for each in level if id(each) not in found and _is_object(each)}
        found |= new
        level = [member for each in new.values() for member in _members(each)]
    return list(found.values())


def _is_object(value):
    plain = (type, types.ModuleType, torch.Tensor, *_HOOK_TYPES)
    return not issubclass(type(value), plain) and type(value).__dictoffset__ != 0


def _members(owner):
    for value in vars(owner).values():
        yield from value.values() if type(value) is dict else [value]


def _hooks_and_flags(owners):
    return {
        (index, type(owner).__name__, name): value
        for index, owner in enumerate(owners)
        for name, value in vars(owner).items()
        if type(value) in _HOOK_TYPES or name in _FLAGS
    }
