"""What a task's own code changes between its reset and its pass, or after its pass."""

from collections.abc import Iterable, Iterator, Set
from typing import Any

import torch

from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.discovery import Binding
from gymvec_compat.state.journal import WatchingJournal
from gymvec_compat.state.rng import GeneratorStates
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import tensors_in


class Changes:
    """What a stretch of the task's code changes, other than its info. It can be paused."""

    def __init__(self, task: Task) -> None:
        self._task, self._journals = task, list[WatchingJournal]()
        self._open: WatchingJournal | None = None
        #: Each changed place, with what it held at the end of its stretch.
        self.places: list[Binding] = []
        #: The random generators as they were before the first change.
        self.draws = GeneratorStates(())

    def resume(self) -> None:
        self._open = WatchingJournal(self._task.observer.scope, is_repeatable=False)
        if not self.places:
            self.draws = GeneratorStates(self._open.generators(self._task.device))
        self._open.__enter__()

    def pause(self) -> None:
        if (journal := self._open) is None:
            return
        journal.__exit__()
        self._open = None
        self._journals.append(journal)
        self.places += outside_info(self._task, journal.changes())

    def ignore(self, values: list[Any]) -> None:
        self.places = [each for each in self.places if id(each[2]) not in map(id, values)]

    def undo(self) -> None:
        for journal in reversed(self._journals):
            journal.undo()

    def names(self, read: Set[int] | None = None) -> list[str]:
        """Of what changed and can hold rows. Given addresses, of the tensors among those."""
        return names_of(
            (container, key, value)
            for container, key, value in self.places
            if not isinstance(value, int | float | str | None)
            if read is None or not read.isdisjoint(map(address_of, tensors_in(value)))
        )


def outside_info(task: Task, places: Iterable[Binding]) -> list[Binding]:
    info = {*map(id, _dicts_in(task.extras))}
    return [place for place in places if id(place[0]) not in info and id(place[2]) not in info]


def names_of(places: Iterable[Binding]) -> list[str]:
    def name(key: Any, value: Any) -> str:
        if isinstance(key, str):
            return key
        return "a tensor outside its attributes" if torch.is_tensor(value) else "a list"

    return list(dict.fromkeys(name(key, value) for _, key, value in places))


def _dicts_in(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        yield tree
        for each in tree.values():
            yield from _dicts_in(each)
