"""What a rule raises when it does not pass."""

from typing import Any

import numpy as np


class Violation(Exception):
    """A rule failed: what was seen, and where. The arguments are those of a ``RuleResult``."""

    def __init__(
        self, what: str, step: int | None = None, row: Any = None, want: Any = None, got: Any = None
    ) -> None:
        super().__init__(what, step, row if row is None else int(row), _text(want), _text(got))
        self.step = step or 0


class NotExercised(Exception):
    """Why a rule could not be judged."""


class Approximate(Exception):
    """The approximation up to which a rule holds."""


def _text(value: Any) -> str | None:
    if isinstance(value, np.ndarray) and value.ndim:
        return np.array2string(value, threshold=8, max_line_width=200).replace("\n", "")
    return None if value is None else str(value)
