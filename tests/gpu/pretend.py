"""Two pretend CUDA devices. Their memory is the CPU's, with a label that says whose it is.

They keep CUDA's rules on mixing devices and on NumPy, have a generator each, and report the
operations after which the host would wait. They have no streams, graphs or kernels of their own.
"""

import functools
import warnings
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat.state.torch_modes import tensors_in

CPU = torch.device("cpu")
DEVICES = (torch.device("cuda:0"), torch.device("cuda:1"))
#: They outlive :func:`pretend_cuda`, as real ones last as long as the process.
_GENERATORS = (torch.Generator(), torch.Generator())
_TENSOR = torch._C.TensorBase
_settings = SimpleNamespace(current=0, warns_of_waits=False)

#: The host needs their result, or its size, to go on.
_WAITING = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"),
    *("nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
#: Beside the pointwise operators, these take a number in a tensor on the host.
_TAKING_HOST_NUMBERS = {"fill_", "masked_fill", "masked_fill_", "index_fill", "index_fill_"}
#: They compare or exchange memory, and read none.
_ON_STORAGE = {"set_", "is_set_to", "_has_compatible_shallow_copy_type"}


def _device_of(tensor):
    with torch._C.DisableTorchFunction():
        storage = tensor.untyped_storage() if tensor.layout is torch.strided else None
        return getattr(storage, "pretend_device", None) or _TENSOR.device.__get__(tensor)


def _resolved(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return torch.device(device.type)
    index = _settings.current if device.index is None else device.index
    if index >= len(DEVICES):
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}")
    return DEVICES[index]


def _wait():
    if _settings.warns_of_waits:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)


def _copied(source, target, non_blocking):
    """A copy to or from the host waits for the device, unless it is told not to."""
    if (source in DEVICES) != (target in DEVICES) and not non_blocking:
        _wait()


def _common_device(name, devices):
    if len(set(devices)) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found "
            f"{' and '.join(sorted(set(map(str, devices))))} in {name}"
        )
    return devices[0]


def _indexing_device(name, tensor, indices, value=None, *_):
    """Indices and a single number may come from the host, which then waits for their upload."""
    device, indices = _device_of(tensor), list(tensors_in(indices))
    if any(_device_of(each) not in (CPU, device) for each in indices):
        raise RuntimeError(
            f"indices should be either on cpu or on the same device as the tensor ({device})"
        )
    is_host_number = value is not None and not value.ndim and _device_of(value) == CPU
    if value is not None and not is_host_number:
        _common_device(name, [device, _device_of(value)])
    masks = [each for each in indices if each.dtype is torch.bool]
    is_masked_fill = is_host_number and len(masks) == len(indices) == 1
    for each in indices:
        if _device_of(each) == CPU or (each.dtype is torch.bool and not is_masked_fill):
            _wait()
    if is_host_number and not is_masked_fill:
        _wait()
    return device


@functools.cache
def _describe(operator):
    """Its name, and whether it takes numbers on the host, writes to an argument, and draws."""
    name = operator.overloadpacket.__name__
    takes_numbers = torch.Tag.pointwise in operator.tags or name in _TAKING_HOST_NUMBERS
    draws = torch.Tag.nondeterministic_seeded in operator.tags
    return name, takes_numbers, operator._schema.is_mutable, draws


def _working_device(operator, args, kwargs, tensors, devices):
    """Where an operator with a tensor on a pretend device runs, if CUDA would let it."""
    name, takes_numbers, writes, _ = _describe(operator)
    if name in ("copy_", "_foreach_copy_"):
        for target, source in zip(tensors_in(args[0]), tensors_in(args[1]), strict=True):
            _copied(_device_of(source), _device_of(target), any(args[2:]))
        return devices[0]
    if name in _INDEXING:
        return _indexing_device(name, *args)
    if takes_numbers:
        output = kwargs.get("out", args[0]) if writes else None
        pairs = zip(tensors, devices, strict=True)
        devices = [at for each, at in pairs if at != CPU or each.ndim or each is output]
    if name in _WAITING:
        _wait()
    return _common_device(name, devices)


@contextmanager
def _drawing_on(device):
    """Within this, the CPU's kernels draw from the generator of ``device``."""
    host, own = torch.default_generator, _GENERATORS[device.index]
    before = host.get_state()
    host.set_state(own.get_state())
    try:
        yield
    finally:
        own.set_state(host.get_state())
        host.set_state(before)


class _Operators(TorchDispatchMode):
    """Runs each operator on the CPU, and labels the memory of its results."""

    @classmethod
    def _should_skip_dynamo(cls):
        """Or torch spends seconds importing its compiler."""
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name, _, writes, draws = _describe(operator)
        if name == "to":  # Only inference mode leaves it whole.
            with self:
                return operator._op_dk(
                    torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
                )
        if name == "is_pinned":
            return getattr(args[0].untyped_storage(), "pretend_pinned", False)
        tensors = [] if name in _ON_STORAGE else list(tensors_in(*args, *kwargs.values()))
        devices, device = list(map(_device_of, tensors)), CPU
        if any(each in DEVICES for each in devices):
            device = _working_device(operator, args, kwargs, tensors, devices)
        if kwargs.get("device") is not None:
            source, device = device, _resolved(kwargs["device"])
            kwargs["device"] = CPU if device in DEVICES else device
            if name == "_to_copy":
                _copied(source, device, kwargs.get("non_blocking"))
        pins = kwargs.pop("pin_memory", False)

        if draws and device in DEVICES and kwargs.get("generator") is None:
            with _drawing_on(device):
                result = operator(*args, **kwargs)
        else:
            result = operator(*args, **kwargs)
        if not writes and (pins or device in DEVICES):
            with torch._C.DisableTorchFunction():
                for storage in map(_TENSOR.untyped_storage, tensors_in(result)):
                    storage.pretend_device = device if device in DEVICES else None
                    storage.pretend_pinned = pins
        return result


def _method(function):
    """A tensor method that function modes see once and by its own name, as they see torch's."""

    @functools.wraps(function)
    def method(tensor, *args, **kwargs):
        if has_torch_function_unary(tensor):
            return handle_torch_function(method, (tensor,), tensor, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            return function(tensor, *args, **kwargs)

    return method


class _Methods:
    """Those that would ask C++ for a tensor's device, and hear that it is the CPU."""

    def to(self, *args, copy=False, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        form = {"dtype": dtype or self.dtype, "memory_format": layout or torch.preserve_format}
        if device is None or _resolved(device) == self.device:
            return _TENSOR.to(self, copy=copy, **form)
        return torch.ops.aten._to_copy(self, device=device, non_blocking=non_blocking, **form)

    def cpu(self):
        return self.to(CPU)

    def cuda(self, device=None, non_blocking=False):
        return self.to("cuda" if device is None else _resolved(device), non_blocking=non_blocking)

    def type_as(self, other):
        return self.to(other)

    def new_tensor(self, data, dtype=None, device=None):
        return torch.tensor(data, dtype=dtype or self.dtype, device=device or self.device)

    def numpy(self, force=False):
        if self.is_cuda and not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return _TENSOR.numpy(self.cpu(), force=force)

    def tolist(self):
        return _TENSOR.tolist(self.cpu())


def _constructor(construct, copy):
    """Given a tensor, ``torch.tensor`` and ``torch.as_tensor`` move it as ``to`` does."""

    @functools.wraps(construct)
    def constructor(data, dtype=None, device=None, **kwargs):
        if isinstance(data, torch.Tensor):
            return (data.detach() if copy else data).to(device=device, dtype=dtype, copy=copy)
        return construct(data, dtype=dtype, device=device, **kwargs)

    return constructor


def _clone_storage(storage):
    """``copy.deepcopy`` copies a tensor's memory with this."""
    copy = torch.UntypedStorage(storage.nbytes(), device=storage.device)
    vars(copy).update(vars(storage))
    return copy.copy_(storage)


def _replacements():
    """Each owner, with the attributes that it gets."""
    methods = {name: _method(each) for name, each in vars(_Methods).items() if name[0] != "_"}
    yield torch.Tensor, methods
    yield torch.Tensor, {"device": property(_device_of)}
    yield torch.Tensor, {"is_cuda": property(lambda tensor: tensor.device in DEVICES)}
    yield torch.Tensor, {"is_cpu": property(lambda tensor: tensor.device == CPU)}
    yield torch.UntypedStorage, {"clone": _clone_storage}
    yield torch, {"tensor": _constructor(torch.tensor, copy=True)}
    yield torch, {"as_tensor": _constructor(torch.as_tensor, copy=False)}
    counts = {"device_count": lambda: len(DEVICES), "current_device": lambda: _settings.current}
    yield torch.cuda.random, counts
    event = SimpleNamespace(query=lambda: True, synchronize=_wait)
    stream = SimpleNamespace(record_event=lambda: event, synchronize=_wait)
    cuda = {
        "_initialized": True,
        "default_generators": _GENERATORS,
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "current_stream": lambda device=None: stream,
        "get_device_name": lambda device=None: "a pretend device",
        "set_device": lambda device: setattr(_settings, "current", _resolved(device).index),
        "set_sync_debug_mode": lambda mode: setattr(_settings, "warns_of_waits", mode == "warn"),
        "synchronize": lambda device=None: None,
    }
    yield torch.cuda, counts | cuda


@contextmanager
def pretend_cuda():
    """Within this, and on this thread, torch has ``cuda:0`` and ``cuda:1``."""
    _device_constructors()  # It keeps for good the functions that it first finds.
    _settings.current, _settings.warns_of_waits = 0, False
    with ExitStack() as stack:
        for owner, attributes in list(_replacements()):
            stack.enter_context(mock.patch.multiple(owner, **attributes))
        # Or torch.tensor would move its data to the device where no mode sees it.
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(_Operators())
        yield


def is_pretend(device):
    return hasattr(torch.empty(1, device=device).untyped_storage(), "pretend_device")
