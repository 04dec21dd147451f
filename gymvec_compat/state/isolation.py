"""Keeping running rows as they are, where a simulator's reset of some rows observes them all."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hook, Hooks, do_nothing
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.rng import seeded_once
from gymvec_compat.state.saved_rows import DeferredResets, RowSaver
from gymvec_compat.state.tensors import write_mode

T = TypeVar("T")


class RowIsolation:
    """Watches the simulator's observation passes, to take the last ones back before such a reset.

    Args:
        name: The simulator's, for messages.
        passes: The methods that observe, each as an object and a name.
        observing: What a pass changes, and the reset does not look after by itself.
        all_observing: All that a pass changes.
        episodes: What a filler step changes, and a reset logs or reads.
        commands: What the reset updates for every row, beside observing.
    """

    def __init__(
        self,
        name: str,
        num_envs: int,
        device: torch.device,
        passes: Iterable[tuple[Any, str]],
        observing: Scope,
        all_observing: Scope | None = None,
        episodes: Scope | None = None,
        commands: Scope | None = None,
    ) -> None:
        remedy = (
            f"{name} observes all rows again when it resets some. Every mode is exact if all rows "
            "are reset together."
        )
        subject = f"Observing this {name} task"
        self.observer = Observer(
            observing, num_envs, device, subject, remedy, resets_after_pass=True
        )
        self._device, self._all_observing = device, all_observing
        self._episodes = episodes or observing
        axes = self.observer.save_rows.axes
        self.deferred = DeferredResets(RowSaver(self._episodes, axes))
        self._save_commands = commands and RowSaver(commands, axes)
        # An env that was built in inference mode can only run in it.
        self.inference_context = write_mode(self._episodes.find().tensors)
        #: Whether the next pass is known to write nothing that has to be taken back.
        self.is_read_only: Callable[[], bool] = lambda: False
        # A lone row has no other to disturb.
        self._intercepted: list[Hook] = [(*each, self._run_pass) for each in passes if num_envs > 1]

    def intercept(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        """In each step and reset, ``call`` gets that method and its arguments, and runs instead."""
        self._intercepted.append((owner, name, call))

    def why_impossible(self) -> str | None:
        return self.observer.refusal()

    def generators(self) -> list[Any]:
        return self._episodes.find().generators

    def full_reset(self) -> AbstractContextManager[None]:
        self.deferred.clear()
        return self.step()

    @contextmanager
    def step(self, hooks: Iterable[Hook] = ()) -> Iterator[None]:
        """Within this, step the simulator. All earlier passes are final from here on."""
        self.observer.forget()
        with self.inference_context(), Hooks([*self._hooks(), *hooks]):
            yield

    def masked_reset(
        self,
        rows: Rows,
        seed: int | None,
        reset: Callable[[], T],
        own_generators: Callable[[], Iterable[Any]] = tuple,
    ) -> T:
        """Run the simulator's ``reset`` of ``rows``, as if the last passes had not been made."""

        def generators() -> list[Any]:
            return list(
                {id(each): each for each in (*own_generators(), *self.generators())}.values()
            )

        def reset_as_they_ended() -> T:
            self.deferred.put_back(rows)
            return self.deferred.reset(reset, rows)

        with self.inference_context(), Hooks(self._hooks()):
            if rows.is_partial:
                self.observer.check(self._repeat_passes, self._all_observing)
            commands = None
            if self._save_commands and (others := rows.others()):
                commands = self._save_commands(others)
            with seeded_once(seed, self._device, generators):
                result = self.observer.redo(rows, None, do_nothing, reset_as_they_ended)
            if commands is not None:
                commands.put_back(assumes_rows_first=True)
        return result

    def _hooks(self) -> list[Hook]:
        """Anew for each call, since a user can replace a method at any time."""
        return [
            (owner, name, functools.partial(call, getattr(owner, name)))
            for owner, name, call in self._intercepted
        ]

    def _run_pass(self, observe: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(observe, *args, **kwargs)
        return self.observer.observe(call, is_read_only=self.is_read_only())

    def _repeat_passes(self) -> list[torch.Tensor]:
        return without_images([each.call() for each in self.observer.passes])


def without_images(obs: Tree) -> list[torch.Tensor]:
    """A ray tracer need not draw the same image twice."""
    return [leaf for leaf in tree_leaves(obs) if isinstance(leaf, torch.Tensor) and leaf.ndim < 4]
