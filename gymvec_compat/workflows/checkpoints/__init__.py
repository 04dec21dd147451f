"""The policy in what a training command wrote, acting as under that command's ``play``."""

import importlib
import io
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import gymnasium as gym
import torch

from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation.display import printable
from gymvec_compat.evaluation.policies import Policy
from gymvec_compat.trainers.common import needs_extra
from gymvec_compat.workflows.checkpoints.files import TORCHSCRIPT, Checkpoint
from gymvec_compat.workflows.checkpoints.task import Task


def load_policy(
    checkpoint: Checkpoint, envs: Any, task_id: str, trusted: Collection[str]
) -> Policy:
    """Resets ``envs``, and tries the policy on what that gives."""
    library = checkpoint.library
    with needs_extra(library.replace("_", "-")), _as_lone_process():
        module = importlib.import_module(f"{__name__}.{library}")
    obs, _ = envs.reset()
    task = Task(task_id, envs, describe(envs).source, obs, trusted)
    agent_cfg = checkpoint.run.agent_cfg
    if agent_cfg is None and library != TORCHSCRIPT:
        agent_cfg = task.agent_cfg(checkpoint)
        notice = f"{checkpoint.path} has no params/agent.yaml, so the task's own config is used."
        print(f"gymvec-compat: {printable(notice)}", file=sys.stderr)
    # Trainers print their networks as they build them.
    with _fitting(checkpoint, task_id), redirect_stdout(io.StringIO()), torch.no_grad():
        policy = task.for_env(module.load(checkpoint, agent_cfg or {}, task))
        policy.reset(torch.ones(envs.num_envs, dtype=torch.bool, device=task.device))
        ActionReader(envs.single_action_space, envs.num_envs, task.device, None)(policy(obs), None)
    return policy


@contextmanager
def _as_lone_process() -> Iterator[None]:
    """Under ``torchrun``, importing skrl would join the ranks on NCCL, as if to train."""
    count = os.environ.pop("WORLD_SIZE", None)
    try:
        yield
    finally:
        if count is not None:
            os.environ["WORLD_SIZE"] = count


@contextmanager
def _fitting(checkpoint: Checkpoint, task_id: str) -> Iterator[None]:
    try:
        yield
    except gym.error.Error:
        raise
    except Exception as error:  # A trainer meets an odd config with any kind of error.
        # TorchScript puts its own traceback before the cause.
        cause = " ".join(str(error).rpartition("RuntimeError: ")[2].split()) or repr(error)
        cause = f"there is no {cause}" if isinstance(error, KeyError) else cause
        trained_on = f" It was trained on {checkpoint.run.task}." if checkpoint.run.task else ""
        raise UnsupportedError(
            f"{checkpoint.path} does not fit {task_id} and its {checkpoint.library} config: "
            f"{cause.rstrip('.')}.{trained_on} Name the task of its run, and keep the file in the "
            "run's folder, with params/ as the run wrote it."
        ) from error
