"""The pretend devices keep the rules that they are meant to. No GPU has confirmed these."""

import copy

import numpy as np
import pytest
import torch

from gymvec_compat.state.torch_modes import PythonCalls, Unwatched
from tests.gpu.counting import count_waits
from tests.gpu.pretend import pretend_cuda

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA has started for real")

REFUSED = {
    "sum": lambda gpu, host: gpu + host,
    "two_gpus": lambda gpu, host: gpu + host.cuda(),
    "number_on_another_gpu": lambda gpu, host: gpu + host.cuda()[0],
    "into_a_host_number": lambda gpu, host: host[0].add_(gpu[0]),
    "out": lambda gpu, host: torch.neg(gpu, out=host),
    "where": lambda gpu, host: torch.where(host > 0, gpu, gpu),
    "cat": lambda gpu, host: torch.cat([gpu, host]),
    "stacked_numbers": lambda gpu, host: torch.stack([gpu[0], host[0]]),
    "equal": lambda gpu, host: torch.equal(gpu, host),
    "index_select": lambda gpu, host: gpu.index_select(0, host.long()),
    "gpu_index": lambda gpu, host: host[gpu.long()],
    "host_values": lambda gpu, host: gpu.index_put_((gpu.long(),), host),
}
#: Each with the device of its result, its values and how often the host waits.
ALLOWED = {
    "host_number": (lambda gpu, host: gpu * host[2], "cuda:1", [0, 2, 4], 0),
    "view": (lambda gpu, host: gpu[1:], "cuda:1", [1, 2], 0),
    "like": (lambda gpu, host: torch.ones_like(gpu) + gpu.new_ones(3), "cuda:1", [2, 2, 2], 0),
    "current_device": (lambda gpu, host: torch.ones(1, device="cuda"), "cuda:0", [1], 0),
    "deep_copy": (lambda gpu, host: copy.deepcopy(gpu), "cuda:1", [0, 1, 2], 0),
    "host_index": (lambda gpu, host: gpu[host.long()], "cuda:1", [0, 1, 2], 1),
    "mask": (lambda gpu, host: gpu[gpu > 0], "cuda:1", [1, 2], 1),
    "nonzero": (lambda gpu, host: gpu.nonzero()[:, 0], "cuda:1", [1, 2], 1),
    "item": (lambda gpu, host: gpu + gpu[1].item(), "cuda:1", [1, 2, 3], 1),
    "truth": (lambda gpu, host: gpu if gpu.any() else host, "cuda:1", [0, 1, 2], 1),
    "list": (lambda gpu, host: torch.tensor(gpu.tolist()), "cpu", [0, 1, 2], 1),
    "data": (lambda gpu, host: torch.tensor([7], device="cuda:1"), "cuda:1", [7], 1),
    "upload": (lambda gpu, host: host.to(gpu), "cuda:1", [0, 1, 2], 1),
    "queued": (lambda gpu, host: host.to(gpu, non_blocking=True), "cuda:1", [0, 1, 2], 0),
    "download": (lambda gpu, host: torch.as_tensor(gpu, device="cpu"), "cpu", [0, 1, 2], 1),
    "copy": (lambda gpu, host: host.copy_(gpu + 1), "cpu", [1, 2, 3], 1),
}


@pytest.fixture(params=[False, True], ids=["plain", "inference_mode"])
def pair(request):
    with pretend_cuda(), torch.inference_mode(request.param):
        yield torch.arange(3.0, device="cuda:1"), torch.arange(3.0)


@pytest.mark.parametrize("name", REFUSED)
def test_mixed_devices_are_refused(name, pair):
    with pytest.raises(RuntimeError, match="same device"):
        REFUSED[name](*pair)


@pytest.mark.parametrize("name", ALLOWED)
def test_results_have_cudas_device_and_waits(name, pair):
    call, *expected = ALLOWED[name]
    results = []
    waits = count_waits(lambda: results.append(call(*pair)))
    assert [str(results[0].device), results[0].tolist(), waits] == expected


@pytest.mark.parametrize("convert", [lambda tensor: tensor.numpy(), np.asarray])
def test_numpy_needs_a_copy_on_the_host(convert, pair):
    gpu, _ = pair
    with Unwatched(), pytest.raises(TypeError, match="can't convert cuda:1"):
        convert(gpu[1:])
    convert(gpu.cpu())[:] = 7
    assert gpu.tolist() == [0, 1, 2]


def test_a_tensor_that_is_on_the_device_already_is_not_copied(pair):
    gpu, host = pair
    assert gpu.to("cuda:1") is torch.as_tensor(gpu, device="cuda:1") is gpu
    assert host.cpu() is host


def test_each_device_draws_from_its_own_generator(pair):
    expected = torch.rand(2, generator=torch.Generator().manual_seed(5)).tolist()
    torch.manual_seed(5)
    for device in ("cuda:1", "cpu", "cuda:0"):
        assert [torch.rand(1, device=device).item() for _ in range(2)] == expected


def test_a_function_mode_sees_what_it_would_see_on_cuda(pair):
    gpu, _ = pair
    written, names = [], []
    with PythonCalls(written.append, after_call=lambda call, *_: names.append(call.__name__)):
        assert gpu.is_cuda
        gpu.cpu()
    assert (written, names) == ([], ["cpu"])


def test_torch_is_as_before_afterwards():
    with pretend_cuda():
        left = torch.ones(1, device="cuda:1")
    assert not torch.cuda.is_available()
    assert (left + torch.ones(1)).numpy().tolist() == [2]
