"""One finished episode."""

from dataclasses import dataclass
from typing import Any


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
