"""Where a task's own state ends and its simulator's begins."""

from collections.abc import Iterable
from typing import Any

from gymvec_compat.simulators.instrument.state import StateScope
from gymvec_compat.simulators.selective.layout import Layout


class TaskScope(StateScope):
    """The attributes that a task adds to its simulator's env, and the state of some terms.

    Args:
        shown: Attributes of the simulator's own that count as well.
    """

    def __init__(self, env: Any, layout: Layout, terms: Iterable[Any], shown: Iterable[str] = ()):
        self._terms = [term for term in terms if hasattr(term, "__dict__") and _is_instance(term)]
        self._attributes = vars(env)
        self._stock = layout.stock_attributes(type(env)).difference(shown)
        super().__init__([env, *self._terms], (), layout.engine_modules, (), hidden=self._stock)

    @property
    def is_empty(self) -> bool:
        added = map(self._attributes.get, self._attributes.keys() - self._stock)
        return not self._terms and all(map(callable, added))


def _is_instance(term: Any) -> bool:
    return not hasattr(term, "__code__")
