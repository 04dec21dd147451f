"""Whether an observation pass runs only mjlab's own terms, so that nothing has to watch it."""

from itertools import chain
from typing import Any

from gymvec_compat.simulators.stock_code import are_stock, is_function_of

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = tuple(
    f"mjlab.{package}.mdp.observations"
    for package in ("envs", "tasks.manipulation", "tasks.tracking", "tasks.velocity")
)
_MANAGER_MODULE = ("mjlab.managers.observation_manager",)


def is_stock_pass(env: Any, compute: Any) -> bool:
    """Asked for each pass, since a curriculum can exchange a term.

    Such a pass writes only to history and delay buffers, which mjlab's own reset looks after.
    """
    manager = env.observation_manager
    terms = [*chain.from_iterable(manager._group_obs_term_cfgs.values())]
    return (
        is_function_of(compute, _MANAGER_MODULE)
        and are_stock([manager], _MANAGER_MODULE, ["compute_group"])
        and are_stock(env.scene.sensors.values(), ("mjlab.sensor.",))
        and are_stock(filter(None, (term.noise for term in terms)), ("mjlab.utils.noise.",))
        and not any(manager._group_obs_class_instances.values())
        and all(is_function_of(term.func, _STATELESS_MODULES) for term in terms)
    )
