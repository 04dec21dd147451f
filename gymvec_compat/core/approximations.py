"""The few approximations that ``approximate=`` can allow."""

import warnings
from collections.abc import Iterable

from gymvec_compat.errors import ApproximationWarning, UnsupportedError

NAMES = ("commands", "interval_events", "full_reset")
DEFAULT = ("commands", "interval_events")


class Approximations:
    """Lets an allowed approximation through with one warning, and refuses the others."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = tuple(allowed)
        self._announced: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._allowed

    @property
    def used(self) -> frozenset[str]:
        return frozenset(self._announced)

    def use(self, name: str, cause: str, effect: str) -> None:
        """``cause`` says what is missing and names an exact way; ``effect``, what will differ."""
        if name not in self._allowed:
            raise UnsupportedError(
                f"{cause} Or pass approximate={(*self._allowed, name)!r} to accept that {effect}."
            )
        if name not in self._announced:
            self._announced.add(name)
            message = f"The approximation {name!r} applies: {effect}. {cause}"
            warnings.warn(message, ApproximationWarning, stacklevel=2)
