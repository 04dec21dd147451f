"""``--distributed --device cpu``, which Isaac Lab refuses: ranks on gloo, to try a set-up out."""

import argparse
import importlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks, do_nothing


@contextmanager
def ranks_on_cpus(library: str, argv: list[str]) -> Iterator[None]:
    """Changes nothing for other arguments. Enter it before the library is imported."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--distributed", action="store_true")
    parser.add_argument("--device")
    arguments, _ = parser.parse_known_args(argv)
    if not (arguments.distributed and arguments.device == "cpu"):
        yield
        return
    if library not in ("rsl_rl", "skrl"):
        raise UnsupportedError(
            f"{library} has no ranks on CPUs. Leave --distributed out, or use rsl_rl or skrl."
        )
    from isaaclab.app import sim_launcher
    from isaaclab_rl.entrypoints import common

    join = torch.distributed.init_process_group

    def join_on_gloo(backend: str, **kwargs: Any) -> None:
        join("gloo", **kwargs)

    hooks = [
        (torch.distributed, "init_process_group", join_on_gloo),
        (torch.cuda, "set_device", do_nothing),
        (sim_launcher, "_resolve_distributed_device", _use_cpu),
        (common, "validate_distributed_device", do_nothing),
    ]
    with ExitStack() as stack:
        stack.enter_context(Hooks(hooks))
        if library == "rsl_rl":
            runners: Any = importlib.import_module("isaaclab_rl.rsl_rl.utils")
            names = ("OnPolicyRunner", "DistillationRunner")
            stack.enter_context(Hooks((runners, n, _on_cpu(getattr(runners, n))) for n in names))
        yield


def _use_cpu(cfg: Any, arguments: Any) -> None:
    cfg.sim.device = "cpu"


def _on_cpu(runner: Any) -> type:
    def join_ranks(self: Any) -> None:
        # RSL-RL insists on this name, and makes no other use of it here.
        with Hooks([(self, "device", f"cuda:{os.environ.get('LOCAL_RANK', '0')}")]):
            runner._configure_multi_gpu(self)

    return type(runner.__name__, (runner,), {"_configure_multi_gpu": join_ranks})
