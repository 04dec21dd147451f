"""Holding the operations and waits that the layer adds to a step.

The tests' figures are ceilings: lower one when a change allows it, and give a reason for a rise.
"""

from benchmarks.staggered import Turns, bare, converted


def assert_adds_at_most(env, actions, mode, endings, operations, waits):
    drivers = {"bare": bare(env, actions), mode: converted(env, actions, mode)}
    own, ours = map(Turns(env, drivers, endings).work, drivers)
    assert 0 < ours.operations - own.operations <= operations
    assert ours.waits - own.waits <= waits
