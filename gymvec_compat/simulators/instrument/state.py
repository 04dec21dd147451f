"""Finding a task's state again and again, from a plan that is checked before each use."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, repeat
from typing import Any, Generic, TypeAlias, TypeVar

from gymvec_compat.simulators.instrument.tensors import write_mode
from gymvec_compat.simulators.instrument.walk import Binding, State, Walker, dict_bindings

T = TypeVar("T")

#: A dict's id, and a key.
_Slot: TypeAlias = tuple[int, Any]

#: A slot that has outdated this many plans is left out of the next.
_STRIKES = 3
_ABSENT = object()
_NO_STATE = State()


class StateScope:
    """What counts as state: everything that ``roots`` lead to, less what is excluded.

    Args:
        excluded: Objects that are not entered.
        opaque_modules: Objects of classes from these modules, or derived from one, are not entered.
        config_links: Of an object whose class is named ``...Cfg``, only these attributes are
            followed. ``None`` treats configs like any object.
        hidden: Attributes of the first root that are not followed.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        excluded: Iterable[Any] = (),
        opaque_modules: Iterable[str] = (),
        config_links: tuple[str, ...] | None = None,
        hidden: Collection[str] = (),
    ) -> None:
        self._roots = []
        for root in roots:
            # Gymnasium makes this generator when it is first used, which would be after we looked.
            getattr(root, "np_random", None)
            self._roots.append(vars(root))
        self._excluded = [*excluded, *self._roots]
        self._hidden = {id(self._roots[0]): frozenset(hidden)}
        self._walker = Walker(opaque_modules, config_links)
        self._strikes: Counter[_Slot] = Counter()
        self._plan: _Plan | None = None

    def find(self) -> tuple[State, State]:
        """The state in two parts. The first is the same object for as long as it holds.

        The second is what the task keeps rebinding, and is looked for afresh.
        """
        plan = self._plan
        loose = None if plan is None else plan.loose_bindings()
        if plan is None or loose is None:
            plan = self._plan = self._new_plan()
            loose = plan.loose_bindings() or []
        if self._walker.leads_nowhere(loose):
            return plan.state, _NO_STATE
        return plan.state, self._walker.walk(loose, plan.holders.copy())

    def find_all(self) -> State:
        """The state in one part, in an order that does not depend on earlier calls."""
        return _Plan(self._walker, self._roots, self._excluded, self._hidden, {}).state

    def creation_mode(self) -> Callable[[], AbstractContextManager[Any]]:
        """The context to call the task in: one built in inference mode can only run in it."""
        return write_mode(tensor for _, _, tensor in self.find_all().tensors)

    def _new_plan(self) -> "_Plan":
        if self._plan is not None:
            known = self._plan.holders
            self._strikes = Counter({s: n for s, n in self._strikes.items() if s[0] in known})
            self._strikes.update(set(self._plan.changed_slots(self._strikes)))
        loose: dict[int, list[Any]] = {}
        for (container, key), strikes in self._strikes.items():
            if strikes >= _STRIKES:
                loose.setdefault(container, []).append(key)
        return _Plan(self._walker, self._roots, self._excluded, self._hidden, loose)


class _Plan:
    """One walk that stops at loose slots, and the means to tell that it would go the same way.

    Both ``hidden`` and ``loose`` give keys by their dict's id.
    """

    def __init__(
        self,
        walker: Walker,
        roots: list[dict[Any, Any]],
        excluded: list[Any],
        hidden: dict[int, frozenset[str]],
        loose: dict[int, list[Any]],
    ) -> None:
        self._fixed: list[Binding] = []
        loose_slots: list[tuple[Any, Any]] = []
        hidden_slots: list[tuple[Any, Any]] = []

        def enter(container: dict[Any, Any]) -> list[Binding]:
            hidden_keys = hidden.get(id(container), frozenset())
            loose_keys = [key for key in loose.get(id(container), ()) if key not in hidden_keys]
            loose_slots.extend(zip(repeat(container), loose_keys))
            hidden_slots.extend(zip(repeat(container), hidden_keys))
            skipped = hidden_keys.union(loose_keys)
            bindings = [each for each in dict_bindings(container) if each[1] not in skipped]
            self._fixed += bindings
            return bindings

        self.holders: dict[int, Binding | None] = dict.fromkeys(map(id, excluded))
        self.state = state = walker.walk([*chain(*map(enter, roots))], self.holders, enter)
        state.dicts += roots

        # Columns, so that checking them is a few calls of ``map`` and no loop in Python.
        self._fixed_columns = _columns(self._fixed, 3)
        self._link_columns = _columns(state.links, 3)
        self._open_columns = _columns(loose_slots + hidden_slots, 2)
        self._loose_columns = _columns(loose_slots, 2)
        self._sequences = [each for each in state.collections if not isinstance(each, set)]
        self._contents = [list(each) for each in self._sequences]
        self._lengths = list(map(len, self._contents))
        self._values = [*self._fixed_columns[2], *self._link_columns[2], *chain(*self._contents)]

    def loose_bindings(self) -> list[Binding] | None:
        """What the loose slots hold now; ``None`` if anything else has changed."""
        (dicts, keys, _), (owners, names, _) = self._fixed_columns, self._link_columns
        values = chain(
            map(dict.get, dicts, keys, repeat(_ABSENT)),
            map(object.__getattribute__, owners, names),
            *self._sequences,
        )
        # Every fixed key is there, so a count that adds up means that no dict has a new one.
        size = len(keys) + sum(map(dict.__contains__, *self._open_columns))
        if (
            size != sum(map(len, self.state.dicts))
            or self._lengths != list(map(len, self._sequences))
            or any(map(operator.is_not, values, self._values))
        ):
            return None
        dicts, keys = self._loose_columns
        return list(zip(dicts, keys, map(dict.get, dicts, keys), strict=True))

    def changed_slots(self, suspects: Collection[_Slot]) -> Iterator[_Slot]:
        """The slots to blame for this plan's being out of date."""
        for container, key, value in self._fixed:
            if dict.get(container, key, _ABSENT) is not value:
                yield id(container), key
        planned = {(id(each[0]), each[1]) for each in self._fixed}
        planned.update(zip(map(id, self._open_columns[0]), self._open_columns[1], strict=True))
        for container in self.state.dicts:
            # A hook comes and goes, and has been blamed for going. Other new keys are growth.
            new = {(id(container), key) for key in container} - planned
            if any(slot not in suspects for slot in new):
                yield from self._slot_above(container)
        for owner, name, value in self.state.links:
            if object.__getattribute__(owner, name) is not value:
                yield from self._slot_above(owner)
        for sequence, items in zip(self._sequences, self._contents, strict=True):
            if not same_items(sequence, items):
                yield from self._slot_above(sequence)

    def _slot_above(self, found: Any) -> Iterator[_Slot]:
        """The last slot of a dict on the way to ``found``, unless that is a root."""
        while (binding := self.holders[id(found)]) is not None:
            found = binding[0]
            if isinstance(found, dict):
                yield id(found), binding[1]
                return


class PerPlan(Generic[T]):
    """The result of ``work`` on a scope's planned state, kept for as long as the plan holds."""

    def __init__(self, work: Callable[[State], T]) -> None:
        self._work = work
        self._last: tuple[State, T] | None = None

    def __call__(self, planned: State) -> T:
        if self._last is None or self._last[0] is not planned:
            self._last = planned, self._work(planned)
        return self._last[1]

    def forget(self) -> None:
        self._last = None


def same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _columns(rows: list[Any], width: int) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True)) or [()] * width
