"""SB3's SAC on the stand-in Franka, by the commands, with three next observations at a time-out.

The method, which was fixed before the runs: for each of ``LIMITS``, each seed and each of ``ARMS``,
``train`` runs with the settings below. The score is the mean return that ``evaluate`` gives for the
last checkpoint. No run is left out. Intervals are Student's, at 95%, over seeds, and an arm is
compared with the final observation seed by seed. Seed 100 was used to find the settings.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.final_observation_study.report import comparison, table
from gymvec_compat import Report, cli
from gymvec_compat.tasks.stand_ins import stand_in_asset_root
from gymvec_compat.workflows.final_obs_env import FinalObsEnv

ARMS = ("final", "reset", "previous")
#: In seconds, of 30 steps each. The first is the task's own.
LIMITS = (12.0, 2.0)
TASK = "Isaac-Reach-Franka"
_TRAIN = [
    *f"train --rl_library sb3 --algorithm SAC --task {TASK} --device cpu".split(),
    *["--num_envs", "128", "--max_iterations", "30"],
    # For a CPU: PhysX, one step of physics for each of the task's, and a small learner.
    *["physics=ovphysx", "env.decimation=1", f"env.sim.dt={1 / 30}"],
    *["agent.policy_kwargs.net_arch=[64,64]", "agent.gamma=0.98", "agent.tau=0.05"],
    "agent.gradient_steps=2",
    # The stand-in's drives have no stiffness, and its hand's frame is not the real robot's.
    "env.scene.robot.actuators.panda_arm.stiffness=400.0",
    "env.rewards.end_effector_orientation_tracking.weight=0.0",
]
#: One goal in each episode.
_EVALUATE = [
    *f"evaluate {TASK} --device cpu --num-envs 128 --episodes 128 --out report.json".split(),
    *["--override", "env.episode_length_s=4.0"],
]


def showing(arm: str) -> Any:
    """Within this, ``train`` takes the observation of ``arm`` for the final one."""
    step, shown = FinalObsEnv.step, []

    def step_and_swap(env: FinalObsEnv, actions: Any) -> Any:
        obs, *_, extras = result = step(env, actions)
        if "final_obs" in extras and arm != "final":
            extras["final_obs"] = obs if arm == "reset" else shown[0]
        shown[:] = [obs]
        return result

    return mock.patch.object(FinalObsEnv, "step", step_and_swap)


def _command(argv: list[str], arm: str = "final") -> None:
    """In a fork, which has the imports already and gets a PhysX of its own."""

    def run() -> None:
        with showing(arm):
            raise SystemExit(cli.main(argv))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"gymvec-compat {' '.join(argv)} failed.")


def _score(arm: str, limit: float, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _command([*_TRAIN, "--seed", str(seed), f"env.episode_length_s={limit}"], arm)
        _command([*_EVALUATE, "--checkpoint", str(next(Path().rglob("model.zip")))])
        return float(Report.load("report.json").summary().total_reward.mean)


def _prepare_physx() -> None:
    os.environ["ISAACSIM_ASSET_ROOT"] = str(stand_in_asset_root())
    import isaaclab_rl.entrypoints.backends.train_sb3  # noqa: F401
    import ovphysx
    import warp

    # The backend asks for pinned memory, which only a CUDA driver has.
    cpu, config = warp.get_device("cpu"), ovphysx.PhysXConfig
    cpu.pinned_allocator = cpu.default_allocator
    ovphysx.PhysXConfig = lambda **given: config(**given | {"num_threads": 0})
    torch.set_num_threads(1)


def summary(runs: list[dict[str, Any]]) -> str:
    """A table over the seeds that have run in all arms."""
    rows = []
    for limit in LIMITS:
        scores = {(r["seed"], r["arm"]): r["score"] for r in runs if r["limit"] == limit}
        seeds = [seed for seed, arm in scores if arm == ARMS[-1]]
        if len(seeds) < 2:
            continue
        final, *others = np.array([[scores[seed, arm] for seed in seeds] for arm in ARMS])
        rows.append([str(round(30 * limit)), str(len(seeds)), *comparison(final, others)])
    return table(["Limit", "Seeds", *(f"{arm.capitalize()} observation" for arm in ARMS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "scores", type=Path, help="one JSON line for each run; those there are kept"
    )
    parser.add_argument("--seeds", type=int, nargs="*", default=range(1, 6))
    parser.add_argument("--limits", type=float, nargs="*", choices=LIMITS, default=LIMITS)
    arguments = parser.parse_args()
    path = arguments.scores.resolve()
    path.touch()
    runs = [json.loads(line) for line in path.read_text().splitlines()]
    done = {(run["seed"], run["limit"], run["arm"]) for run in runs}
    todo = [
        (seed, limit, arm) for limit in arguments.limits for seed in arguments.seeds for arm in ARMS
    ]
    if todo := [each for each in todo if each not in done]:
        _prepare_physx()
    for seed, limit, arm in todo:
        runs.append({"seed": seed, "limit": limit, "arm": arm, "score": _score(arm, limit, seed)})
        with path.open("a") as file:
            print(json.dumps(runs[-1]), file=file)
    print(summary(runs))


if __name__ == "__main__":
    main()
