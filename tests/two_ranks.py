"""Two real processes on gloo, which meet through a file. One that hangs fails the test."""

import faulthandler
import os

import torch

_HANG_SECONDS = 120


def _run_rank(rank, function, folder):
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    # On one core a group's threads lag behind the caller, which brings races out.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    kept = function(rank, folder)  # as a script keeps its env until its end
    torch.distributed.destroy_process_group()
    del kept


def on_two_ranks(function, folder):
    torch.multiprocessing.spawn(_run_rank, (function, folder), nprocs=2)


def pretend_to_be_rank(local_rank, monkeypatch):
    """On the second of two machines with two GPUs each. Nothing can be put on those."""
    variables = {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": 4, "RANK": 2 + local_rank}
    for name, value in (variables | {"LOCAL_RANK": local_rank}).items():
        monkeypatch.setenv(name, str(value))
    chosen = [0]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: chosen[-1])
