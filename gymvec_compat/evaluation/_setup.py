"""Running a scenario's ``setup`` hook, so that the first observation shows what it set."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation._batch import Batch, Ids
from gymvec_compat.evaluation._scenario import Scenario
from gymvec_compat.wrappers.record_episodes import RecordEpisodes


def reset_with_setup(batch: Batch, scenario: Scenario, ids: Ids, reset: Callable[[], Any]) -> None:
    setup = scenario.setup
    if setup is None:
        reset()
        return
    rows: Any = ids.copy()
    simulator = batch.described.simulator if batch.is_simulator else None
    if batch.is_simulator and batch.converted is not None:
        rows = torch.from_numpy(rows).to(batch.converted.device)
    calls = 0

    def set_up() -> None:
        nonlocal calls
        setup(batch.envs, rows)
        calls += 1

    # The task observes after this, so histories and wrappers see the state that is set.
    with simulator.after_row_resets(set_up) if simulator else nullcontext():
        reset()
    if not calls:
        _show(batch, scenario, ids, setup(batch.envs, rows))


def _show(batch: Batch, scenario: Scenario, ids: Ids, obs: Any) -> None:
    """Put the observations that a hook returned in place of those from before it ran."""
    if isinstance(obs, str) and obs.strip().lower() == "unchanged":
        return
    hook = f"The setup of the scenario {scenario.name!r}"
    if obs is None:
        raise UnsupportedError(
            f"{hook} returned None, but {batch.base} cannot observe again after it. Return the "
            "new observations of its rows, or 'unchanged' if it sets nothing that is observed."
        )
    if any(isinstance(layer, RecordEpisodes) for layer in batch.described.layers):
        raise UnsupportedError(
            f"{hook} changes a first observation that RecordEpisodes has taken already. Set the "
            "state through the scenario's reset options instead."
        )

    def put(old: Any, new: Any) -> Any:
        whole, part = as_tensor(old).clone(), as_tensor(new)
        expected = (len(ids), *whole.shape[1:])
        if part.shape != expected:
            raise ValueError(
                f"{hook} returned shape {tuple(part.shape)}. Return one observation for each of "
                f"its rows: shape {expected}."
            )
        whole[torch.from_numpy(np.array(ids))] = part.to(whole)
        return like(whole, old)

    batch.obs = tree_map(put, batch.obs, obs)
