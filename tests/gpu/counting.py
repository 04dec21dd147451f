"""Counting what a call costs on a CUDA device, real or pretend."""

import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat.state.torch_modes import tensors_in


def count_waits(call):
    """As torch reports them. It does not know of every wait."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


class _Counter(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        """Or torch spends seconds importing its compiler."""
        return False


class Allocations(_Counter):
    """Adds up the bytes of the tensors that operators make."""

    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or func._schema.is_mutable):
            self.bytes += sum(each.nbytes for each in tensors_in(result))
        return result


class Crossings(_Counter):
    """Collects the route and size of every copy between devices."""

    def __init__(self):
        super().__init__()
        self.routes, self.sizes = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ("_to_copy", "copy_"):
            source = args[name == "copy_"]
            if source.device != result.device:
                self.routes.append((source.device.type, result.device.type))
                self.sizes.append(source.nbytes)
                self.is_pinned = source.is_pinned() or result.is_pinned()
        return result
