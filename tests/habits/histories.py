"""The places where a task keeps a few frames for each row, and the ways it writes them."""

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import torch

WRITES = ("slice", "in_place", "out", "data", "data_rebinding", "numpy", "foreach", "rebinding")


def overwrite(old, new, write):
    """Give ``old`` the values of ``new``, and return the tensor to keep."""
    match write:
        case "slice":
            old[:] = new
        case "in_place":
            old += new - old
        case "out":
            torch.mul(new, 1, out=old)
        case "data":
            old.data.copy_(new)
        case "data_rebinding":
            old.data = new
        case "numpy":
            old.numpy()[:] = new.numpy()
        case "foreach":
            torch._foreach_add_([old], [new - old])
        case "rebinding":
            return new
    return old


class Attribute:
    """A (rows, frames) tensor on the env itself. Subclasses keep the same history elsewhere."""

    #: Whether all rows share a part of it, so that no row can be left a step behind.
    is_shared = False

    def __init__(self, env, name, frames, write):
        self.env, self.name, self.frames, self.write = env, name, frames, write
        self.create(torch.zeros(env.num_envs, frames))

    @property
    def kept(self):
        return getattr(self.env, self.name)

    @kept.setter
    def kept(self, value):
        setattr(self.env, self.name, value)

    def create(self, zeros):
        self.kept = zeros

    def read(self):
        """(rows, frames), with the newest frame last."""
        return self.kept

    def store(self, history):
        self.kept = self.written(self.kept, history)

    def push(self, values):
        self.store(torch.cat([self.read()[:, 1:], values[:, None]], dim=1))

    def clear(self, ids):
        self.read()[ids] = 0

    def written(self, old, new):
        return overwrite(old, new, self.write)


class View(Attribute):
    """Written through a view, and read through its base."""

    def create(self, zeros):
        self.base = torch.cat([zeros, zeros], dim=1)
        self.kept = self.base[:, self.frames :]

    def read(self):
        return self.base[:, self.frames :]

    def store(self, history):
        # Rebinding would cut the view off from its base.
        overwrite(self.kept, history, "slice" if "rebinding" in self.write else self.write)


class NumpyArray(Attribute):
    def create(self, zeros):
        self.kept = zeros.numpy(force=True).copy()

    def read(self):
        return torch.tensor(self.kept, device=self.env.device)

    def store(self, history):
        if "rebinding" in self.write:
            self.kept = history.numpy(force=True).copy()
        else:
            self.kept[:] = history.numpy(force=True)

    def clear(self, ids):
        self.kept[ids.numpy(force=True)] = 0


class FrameList(Attribute):
    def create(self, zeros):
        self.kept = [frame.clone() for frame in zeros.T]

    def read(self):
        return torch.stack(list(self.kept), dim=1)

    def push(self, values):
        self.kept.append(self.written(self.kept.pop(0), values.clone()))

    def clear(self, ids):
        for frame in self.kept:
            frame[ids] = 0


class FrameDeque(FrameList):
    def create(self, zeros):
        self.kept = deque((frame.clone() for frame in zeros.T), maxlen=self.frames)

    def push(self, values):
        self.kept.append(values.clone())


class DictEntry(Attribute):
    def create(self, zeros):
        self.kept = {"history": zeros}

    def read(self):
        return self.kept["history"]

    def store(self, history):
        self.kept["history"] = self.written(self.read(), history)


class NestedObject(Attribute):
    def create(self, zeros):
        self.kept = SimpleNamespace(sensor=SimpleNamespace(history=zeros))

    @property
    def holder(self):
        return self.kept.sensor

    def read(self):
        return self.holder.history

    def store(self, history):
        self.holder.history = self.written(self.read(), history)


@dataclass(slots=True)
class _Slots:
    history: torch.Tensor


class SlotsDataclass(NestedObject):
    def create(self, zeros):
        self.kept = _Slots(zeros)

    @property
    def holder(self):
        return self.kept


class ModuleBuffer(SlotsDataclass):
    def create(self, zeros):
        self.kept = torch.nn.Module()
        self.kept.register_buffer("history", zeros)


class FramesFirst(Attribute):
    def create(self, zeros):
        self.kept = zeros.T.contiguous()

    def read(self):
        return self.kept.T

    def store(self, history):
        self.kept = self.written(self.kept, history.T.contiguous())


class Ring(FramesFirst):
    """One pointer serves all rows, as in Isaac Lab's circular buffer."""

    is_shared = True
    oldest = 0

    def read(self):
        return self.kept.roll(-self.oldest, dims=0).T

    def push(self, values):
        ring = self.kept.clone()
        ring[self.oldest] = values
        self.kept = self.written(self.kept, ring)
        self.oldest = (self.oldest + 1) % self.frames

    def clear(self, ids):
        self.kept[:, ids] = 0


class PythonNumber(Attribute):
    """Counts pushes in one number, and shows how many came since each row's reset."""

    is_shared = True

    def create(self, zeros):
        self.kept, self.count_at_reset = 0, zeros

    def read(self):
        return self.kept - self.count_at_reset

    def push(self, values):
        self.kept += 1

    def clear(self, ids):
        self.count_at_reset[ids] = self.kept


PLACES = {
    "attribute": Attribute,
    "view": View,
    "numpy_array": NumpyArray,
    "list": FrameList,
    "deque": FrameDeque,
    "dict": DictEntry,
    "nested_object": NestedObject,
    "slots": SlotsDataclass,
    "module_buffer": ModuleBuffer,
    "frames_first": FramesFirst,
    "ring": Ring,
    "python_number": PythonNumber,
}
