"""Interval events, which ``step`` applies between its reset and its observation."""

from typing import Any

import torch

from gymvec_compat.core.rows import Rows


def interval_events(env: Any) -> list[str]:
    manager = getattr(env, "event_manager", None)
    return [] if manager is None else list(manager.active_terms.get("interval", []))


def advance_interval_events(env: Any, rows: Rows) -> None:
    """Advance the timers of ``rows`` alone by one step, and fire those that run out."""
    if not interval_events(env):
        return
    manager = env.event_manager
    paused = []
    for cfg, timer in zip(
        manager._mode_term_cfgs["interval"], manager._interval_term_time_left, strict=True
    ):
        others = torch.ones_like(timer, dtype=torch.bool) if cfg.is_global_time else ~rows.mask
        paused.append((timer, others, timer.clone()))
        timer.masked_fill_(others, torch.inf)
    try:
        manager.apply(mode="interval", dt=env.step_dt)
    finally:
        for timer, others, before in paused:
            timer.copy_(torch.where(others, before, timer))
