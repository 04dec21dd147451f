"""Finding out whether observing keeps state that a snapshot of the task does not reach."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from gymvec_compat.core.trees import tree_leaves
from gymvec_compat.simulators.instrument.replay import ObservationReplay
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.selective.layout import Layout
from gymvec_compat.simulators.selective.scope import TaskScope

#: Where the simulators keep history, delays and generators, which they look after in a reset.
_OWN_OBSERVING_STATE = (
    *("observation_manager", "rng", "_component_generators"),
    *("_episode_rng", "_batched_episode_rng"),
)


def hidden_state_flaw(
    env: Any,
    layout: Layout,
    terms: list[Any],
    device: torch.device,
    passes: Iterable[Callable[[], Any]],
) -> str | None:
    """Run ``passes`` twice from one snapshot, without a trace, and say what is wrong."""

    def snapshots(shown: Iterable[str]) -> Snapshots:
        return Snapshots(TaskScope(env, layout, terms, shown), env.num_envs)

    def observe() -> list[torch.Tensor]:
        return [leaf for call in passes for leaf in tree_leaves(call()) if _is_repeatable(leaf)]

    replay = ObservationReplay(snapshots(_OWN_OBSERVING_STATE), device, remedy="")
    replay.peek(lambda: replay.verify(observe), snapshots(layout.stock_attributes(type(env))))
    return replay.flaw


def _is_repeatable(leaf: Any) -> bool:
    """A ray tracer need not draw the same image twice."""
    return isinstance(leaf, torch.Tensor) and leaf.ndim < 4
