"""mjlab's ``train`` and ``play``. Their own code runs, with a few of its names bound to ours."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from mjlab.scripts import train as script

from gymvec_compat.state.hooks import Hooks
from gymvec_compat.trainers.rsl_rl import use_final_obs
from gymvec_compat.workflows.final_obs_env import FinalObsEnv
from gymvec_compat.workflows.run_record import announce

_STOCK = dict(vars(script))


def run(action: str, argv: Sequence[str]) -> int:
    """``action`` is ``"train"`` or ``"play"``. Returns the exit status."""
    command = [f"gymvec-compat {action}", *argv]
    with Hooks([(sys, "argv", command), (script, "run_train", run_train)]):
        if action == "train":
            script.main()
        else:
            from mjlab.scripts import play

            play.main()
    return 0


def run_train(task_id: str, cfg: Any, log_dir: Any) -> None:
    """One rank's training. With several GPUs, mjlab's workers import this by its name."""
    change = "time-outs bootstrap from the final observation, not the one before"
    if cfg.env.is_finite_horizon:
        change = "the task has a finite horizon, so this is the stock run"
    folder = log_dir if os.environ.get("RANK", "0") == "0" else None
    announce([change], not cfg.env.is_finite_horizon, folder)
    with Hooks([(script, "ManagerBasedRlEnv", _make_env), (script, "load_runner_cls", _runner_of)]):
        _STOCK["run_train"](task_id, cfg, log_dir)


def _make_env(**kwargs: Any) -> FinalObsEnv:
    return FinalObsEnv(_STOCK["ManagerBasedRlEnv"](**kwargs), marks_steps=True)


def _runner_of(task_id: str) -> Any:
    runner = _STOCK["load_runner_cls"](task_id) or _STOCK["MjlabOnPolicyRunner"]
    return lambda *args, **kwargs: use_final_obs(runner(*args, **kwargs))
