"""How a rule ends other than by passing."""

from typing import Any

import numpy as np


class Broken(Exception):
    def __init__(
        self,
        detail: str,
        step: int | None = None,
        row: Any = None,
        expected: Any = None,
        got: Any = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.step = detail, step
        self.row = None if row is None else int(row)
        self.expected, self.got = _text(expected), _text(got)


class NotExercised(Exception):
    """With the reason."""


class Approximate(Exception):
    """With what is approximate."""


class Refused(NotExercised):
    """The env declined a call, which is not the same as answering it wrongly."""


def _text(value: Any) -> str | None:
    if isinstance(value, np.ndarray):
        return np.array2string(value, threshold=8, max_line_width=200).replace("\n", "")
    return None if value is None else str(value)
