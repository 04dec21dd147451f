"""Random streams that a simulator derives from its seed, with no generator to get hold of."""

from typing import Any

from gymvec_compat.simulators.embodichain import EmbodiChainSimulator
from gymvec_compat.simulators.instrument.hooks import Hooks


def drawing_from_shared_generators(env: Any) -> Hooks:
    """Within this, such streams give way to the process's generators, as if never seeded."""
    if not EmbodiChainSimulator.layout.matches(type(env)):
        return Hooks([])
    # With a seed, each call of an event is seeded anew, by how often it has been called.
    events = getattr(env, "event_manager", None)
    return Hooks([] if events is None else [(events, "_seed", None)])
