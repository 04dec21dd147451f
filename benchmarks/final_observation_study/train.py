"""Train every task with both algorithms, and record the scores."""

import platform
from typing import Any

import torch
from rich.progress import track

from benchmarks.final_observation_study.ppo import PPO
from benchmarks.final_observation_study.runs import TARGETS, TIME_LIMITS, Runs, replayable, score
from benchmarks.final_observation_study.sac import SAC
from benchmarks.final_observation_study.tasks import TASKS

FORMAT_VERSION = 1
_CHECKPOINTS = 10
_WARM_UP = 3


def train(task: str, algorithm: type[PPO | SAC], runs: Runs, share: float) -> dict[str, Any]:
    """``scores`` is indexed by time limit, target, seed and checkpoint."""
    torch.manual_seed(0)
    between = max(1, round(share * algorithm.iterations / _CHECKPOINTS))
    learner = algorithm(TASKS[task], runs, _WARM_UP + between * _CHECKPOINTS)
    iterate, scores = replayable(learner.iterate, runs.device), []
    for _ in track(range(_CHECKPOINTS), f"{task}, {algorithm.__name__}"):
        for _ in range(between):
            iterate()
        scores.append(score(TASKS[task], runs, learner.policy))
    iterations = _WARM_UP + between * torch.arange(1, _CHECKPOINTS + 1)
    return {
        "task": task,
        "algorithm": algorithm.__name__,
        "transitions": (iterations * algorithm.transitions_per_iteration).tolist(),
        "scores": torch.stack(scores, -1).view(*runs.shape, -1).double().round(decimals=4).tolist(),
    }


def train_all(seeds: int, device: str, share: float) -> dict[str, Any]:
    runs, on_gpu = Runs(seeds, device), torch.device(device).type == "cuda"
    return {
        "version": FORMAT_VERSION,
        "hardware": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "torch": str(torch.__version__),
        "time_limits": TIME_LIMITS,
        "targets": TARGETS,
        "results": [train(task, each, runs, share) for task in TASKS for each in (PPO, SAC)],
    }
