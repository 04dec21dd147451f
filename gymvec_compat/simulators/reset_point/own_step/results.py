"""What a task's own ``step`` returns beside its observation, as it stood before the reset.

Some resets clear the very buffers that ``step`` is about to return, such as its reward.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.trees import copy_tensor
from gymvec_compat.simulators.reset_point.own_step.watch import Watch
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Binding
from gymvec_compat.state.extras import entries, without_logs
from gymvec_compat.state.hooks import Hook
from gymvec_compat.state.tensors import address_of, may_have_changed, version_of


class Results:
    def __init__(self, task: Task, watch: Watch) -> None:
        self._task, self._watch = task, watch
        #: Where the task keeps the buffers that it returns, once a step with a reset has shown it.
        self._places: list[tuple[Any, Any]] | None = None

    def start_step(self) -> list[Hook]:
        #: The flags as the env's ``step`` returned them, in whatever form.
        self.own_flags: list[torch.Tensor] = []
        self._saved: list[tuple[Any, Any, torch.Tensor, int, torch.Tensor]] = []
        #: By address: a buffer that the reset changed, its values before, and where they differ.
        self._changes: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        return self._task.step_method.hooks(self._step)

    @contextmanager
    def resetting(self) -> Iterator[None]:
        """Within this, the env resets some rows."""
        if not self._saved:  # by an earlier reset of this step
            self._save_buffers()
        yield
        for container, key, old, version, before in self._saved:
            live = look_up(container, key)
            is_changed = live is not old or may_have_changed(live, version)
            if is_changed and isinstance(live, torch.Tensor) and live.shape == before.shape:
                self._changes[address_of(live)] = (live, before, live != before)

    def final_info(self, looked: Info, returned: Info, truncated: torch.Tensor) -> Info:
        """The look's info, with the entries that the step wrote after its reset."""
        task, late = self._task, self._watch.late_entries
        info = late.added_to(looked, task.extras, returned, task.device, self._restored)
        if isinstance(old := info.get("time_outs"), torch.Tensor):  # legged_gym's reset writes it.
            info["time_outs"] = truncated.to(old.dtype, copy=True)
        return info

    def _save_buffers(self) -> None:
        places, rows = self._places, self._task.num_envs
        if places is None:
            places = [(owner, key) for owner, key, each in self._held() if each.numel() == rows]
        for container, key in places:
            if isinstance(live := look_up(container, key), torch.Tensor):
                self._saved.append((container, key, live, version_of(live), copy_tensor(live)))

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        """A hook: the env's ``step``, with the buffers that its reset cleared put back."""
        results = self._task.step_method.function(*args, **kwargs)
        if not isinstance(results, tuple | list):
            return results
        with self._watch.paused():
            arrays = [each for each in results[1:] if isinstance(each, torch.Tensor)]
            self.own_flags = [each for each in arrays if not each.is_floating_point()]
            if self._saved and self._places is None:
                infos = (without_logs(each) for each in results[1:] if isinstance(each, dict))
                arrays += [each for i in infos for _, each in entries(i) if torch.is_tensor(each)]
                returned = set(map(address_of, arrays))
                self._places = [
                    (c, k) for c, k, each in self._held() if address_of(each) in returned
                ]
            return results[0], *map(self._restored, results[1:])

    def _restored(self, value: Any) -> Any:
        """``value`` without what the reset did to it, unless the step has written it since."""
        if not isinstance(value, torch.Tensor) or self._watch.trace.has_made(value):
            return value
        live, before, changed = self._changes.get(address_of(value), (None, value, value))
        if live is None or (live.data_ptr(), live.numel()) != (value.data_ptr(), value.numel()):
            return value
        return torch.where(changed.reshape(value.shape), before.reshape(value.shape), value)

    def _held(self) -> Iterator[Binding]:
        bindings = self._task.observer.scope.find().bindings()
        return (each for each in bindings if torch.is_tensor(each[2]))
