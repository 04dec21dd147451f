"""What every command does first: name a task, and start the runtime that it needs."""

import argparse
import functools
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.cli.assets import STAND_INS_FLAG, require_stand_ins
from gymvec_compat.core.options import add_approximate_argument
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation.ranks import take_own_gpu
from gymvec_compat.registration import register
from gymvec_compat.registration.catalogs import Brax, ManiSkill, Mjlab, Playground, catalog_of
from gymvec_compat.registration.make import load_creator
from gymvec_compat.simulators import isaaclab
from gymvec_compat.simulators.isaaclab.config import launched, task_config
from gymvec_compat.workflows.checkpoints.own_task import OwnTask

#: In the order in which the commands show them.
MODES = (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)


def positive_integer(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def add_task_arguments(parser: argparse.ArgumentParser, num_envs: int | None) -> None:
    """Add the options that :func:`open_task` reads. The command adds ``id`` itself."""
    add = parser.add_argument
    add("--num-envs", type=positive_integer, default=num_envs, help="rows in the batch")
    add("--device", help="the simulator's device (default: the task's, or cpu)")
    add(STAND_INS_FLAG, action="store_true", help="run Isaac Lab's tasks with no download")
    add(
        "--override",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an Isaac Lab preset or config override, such as physics=newton_mjwarp; repeatable",
    )
    add_approximate_argument(parser)


@contextmanager
def open_task(
    arguments: argparse.Namespace, own: OwnTask | None = None
) -> Iterator["functools.partial[Any]"]:
    """Give ``make_vec`` for the task, with the command's options filled in.

    The id may be ``module:id``. Within this, what simulators print goes to standard error, so
    take hold of ``sys.stdout`` first. ``own`` gives the config the settings of a run.
    """
    if arguments.stand_ins:
        require_stand_ins()
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        own_gpu = take_own_gpu()
        spec = _find_task(arguments.id)
        if isinstance(catalog_of(spec), Brax | Playground):
            _prepare_jax(resolve_device(arguments.device) if arguments.device else own_gpu)
        keywords = {"num_envs": arguments.num_envs, "device": arguments.device}
        if arguments.approximate:
            keywords["approximate"] = arguments.approximate
        is_mjlab = isinstance(catalog_of(spec), Mjlab)
        if own is not None:
            own.check_id(spec.id, has_config=is_mjlab or isaaclab.is_task(spec))
        if isaaclab.is_task(spec):
            device = arguments.device and resolve_device(arguments.device, "--device")
            load = functools.partial(
                task_config,
                spec.id,
                num_envs=arguments.num_envs,
                device=device,
                seed=None,
                cfg=None,
                overrides=arguments.override,
            )
            cfg = load() if own is None else own.configure(load, has_presets=True)
            if own_gpu and not device and cfg.sim.device.startswith("cuda"):
                cfg.sim.device = str(own_gpu)
            stack.enter_context(launched(cfg))
            keywords["cfg"] = cfg
        elif arguments.override:
            keywords["overrides"] = arguments.override
        elif is_mjlab and own is not None:
            from mjlab.tasks.registry import load_env_cfg

            keywords["cfg"] = own.configure(lambda: load_env_cfg(spec.id), has_presets=False)
            keywords["cfg"].scene.num_envs = arguments.num_envs
        if own_gpu and not arguments.device and _defaults_to_a_gpu(spec):
            keywords["device"] = own_gpu
        yield functools.partial(gym.make_vec, spec.id, **keywords)


def _prepare_jax(device: torch.device | None) -> None:
    """JAX reads these at its first use. Left alone, it takes 75% of the first GPU's memory."""
    import jax

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if device is not None and device.type == "cuda":
        jax.config.update("jax_cuda_visible_devices", str(device.index))
    elif device is not None and device.type == "cpu":
        jax.config.update("jax_platforms", "cpu")


def _defaults_to_a_gpu(spec: EnvSpec) -> bool:
    if catalog := catalog_of(spec):
        return isinstance(catalog, Mjlab | ManiSkill)
    if spec.entry_point is None or isaaclab.is_task(spec):
        return False
    parameters = inspect.signature(load_creator(spec.entry_point)).parameters
    default = getattr(parameters.get("device"), "default", None)
    return str(spec.kwargs.get("device", default)).startswith("cuda")


def import_users_module(module: str, purpose: str) -> Any:
    """As under ``python -m``, the user's own modules are found where the command is run."""
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(module)
    except (ModuleNotFoundError, TypeError) as error:
        raise ValueError(
            f"Cannot import {module!r} for {purpose}: {error}. Run the command in the folder that "
            "holds it."
        ) from error


def _find_task(name: str) -> EnvSpec:
    module, _, task_id = name.strip().rpartition(":")
    if module:
        import_users_module(module, f"the task {name!r}")
    needs_isaac_lab = task_id.lower().startswith("isaac") and task_id not in gym.registry
    if needs_isaac_lab and importlib.util.find_spec("isaaclab_tasks") is None:
        raise UnsupportedError(
            f"{task_id} needs Isaac Lab, which is not installed. On Python 3.12, install this "
            "package with its extra: pip install '.[isaaclab]'."
        )
    return gym.spec(register(task_id)[0])
