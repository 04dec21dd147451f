"""What changes in each library's training script: its env, and where it bootstraps from."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.trainers.learner_hooks import SHOWN
from gymvec_compat.workflows.checkpoints.sb3_statistics import load_statistics, statistics_file
from gymvec_compat.workflows.final_obs_env import FinalObsEnv
from gymvec_compat.workflows.isaaclab.multi_agent_env import MultiAgentFinalObsEnv
from gymvec_compat.workflows.isaaclab.script import Script
from gymvec_compat.workflows.run_record import announce

_BOOTSTRAP = "time_limit_bootstrap"
_NEW_STATISTICS = "--new-statistics"
_SKRL_ON_POLICY = ("a2c", "amp", "ippo", "mappo", "ppo", "rpo", "trpo")


class Training(Script):
    """One run of a training script."""

    #: What the stock run bootstraps a time-out from.
    stock_bootstrap: str
    replaced: tuple[str, ...] = (
        "resolve_task_config",
        "show_run_summary",
        "write_run_manifest",
        "create_isaaclab_env",
    )
    _folder: Path | None = None

    def __init__(self, script: ModuleType, approximate: list[str]) -> None:
        super().__init__(script)
        self._options: dict[str, Any] = {"approximate": approximate} if approximate else {}
        #: What differs from the stock run.
        self.changes: list[str] = []
        #: Called once the agent is built and any checkpoint is loaded.
        self.before_start: Callable[[], None] = do_nothing

    def resolve_task_config(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        env_cfg, agent_cfg = self._stock["resolve_task_config"](*args, **kwargs)
        self._is_bootstrap_changed = True
        self.changes = [
            f"time-outs bootstrap from the final observation, not {self.stock_bootstrap}"
        ]
        if env_cfg.is_finite_horizon:
            self._keep_bootstrap("the task has a finite horizon, so its time-outs are terminations")
        self.configure(env_cfg, agent_cfg)
        if names := self._options.get("approximate"):
            self.changes.append(f"final observations may miss {' and '.join(names)}, as you asked")
        return env_cfg, agent_cfg

    def _keep_bootstrap(self, why: str) -> None:
        self.changes, self._is_bootstrap_changed = [why], False

    def write_run_manifest(self, folder: str, **kwargs: Any) -> None:
        self._stock["write_run_manifest"](folder, **kwargs)
        self._folder = Path(folder)

    def configure(self, env_cfg: Any, agent_cfg: Any) -> None:
        """Sees the configs after the user's overrides, and before they are saved."""

    def show_run_summary(
        self, screen: Any, arguments: argparse.Namespace, *args: Any, **kwargs: Any
    ) -> None:
        for name in ("frontend", "ml_framework"):
            if (value := getattr(arguments, name, "torch")) != "torch":
                raise UnsupportedError(f"--{name} {value} is not served. Pass --{name} torch.")
        self._stock["show_run_summary"](screen, arguments, *args, **kwargs)
        close = screen.close

        def close_and_announce() -> None:
            close()  # Until now, the loading screen swallows what is printed.
            self.before_start()
            announce(self.changes, self._is_bootstrap_changed, self._folder)

        screen.close = close_and_announce

    def create_isaaclab_env(self, *args: Any, **kwargs: Any) -> Any:
        env = self._stock["create_isaaclab_env"](*args, **kwargs)
        try:
            return self.convert(env)
        except BaseException:
            env.close()
            raise

    def convert(self, env: Any) -> FinalObsEnv:
        return FinalObsEnv(env, **self._options)


class Sb3(Training):
    """The stock script saves a normaliser only at the end, and resumes without it."""

    stock_bootstrap = "the next episode's first"
    replaced = (
        *Training.replaced,
        "_parse_args",
        "_resolve_checkpoint",
        "PPO",
        "CheckpointCallback",
    )
    _statistics: Path | None = None
    #: Builds another agent than PPO.
    make_agent: Callable[..., Any] | None = None

    def _parse_args(self, argv: list[str]) -> Any:
        self._starts_anew = _NEW_STATISTICS in argv
        return self._stock["_parse_args"]([each for each in argv if each != _NEW_STATISTICS])

    def configure(self, env_cfg: Any, agent_cfg: Any) -> None:
        self._normalizes = agent_cfg.get("normalize_input")

    def _resolve_checkpoint(self, *args: Any) -> Any:
        path = self._stock["_resolve_checkpoint"](*args)
        if path is not None and self._normalizes and not self._starts_anew:
            self._statistics = statistics_file(Path(path))
            if not self._statistics.exists():
                raise UnsupportedError(
                    f"There is no {self._statistics}, so the normaliser cannot go on. Resume from "
                    f"the run's model.zip, or pass {_NEW_STATISTICS} to start it anew."
                )
            self.changes.append("the normaliser goes on from its saved statistics")
        return path

    def PPO(self, policy: Any, env: Any, **kwargs: Any) -> Any:
        if self._statistics is not None:
            load_statistics(env, self._statistics)
        return (self.make_agent or self._stock["PPO"])(policy, env, **kwargs)

    def CheckpointCallback(self, **kwargs: Any) -> Any:
        return self._stock["CheckpointCallback"](**kwargs, save_vecnormalize=True)


class TorchRl(Training):
    stock_bootstrap = "that of compute_final_obs, which lacks a history's last frame"


class RslRl(Training):
    stock_bootstrap = "the one before it"
    replaced = (*Training.replaced, "create_rsl_rl_runner")

    def convert(self, env: Any) -> FinalObsEnv:
        return FinalObsEnv(env, marks_steps=True, **self._options)

    def create_rsl_rl_runner(self, env: Any, agent_cfg: Any, **kwargs: Any) -> Any:
        from rsl_rl.algorithms import PPO, Distillation

        from gymvec_compat.trainers.rsl_rl import use_final_obs

        runner = self._stock["create_rsl_rl_runner"](env, agent_cfg, **kwargs)
        if isinstance(runner.alg, Distillation):
            self._keep_bootstrap("distillation does not bootstrap, so this is the stock run")
            return runner
        if not isinstance(runner.alg, PPO):
            raise UnsupportedError(
                f"{type(runner.alg).__name__} is no subclass of RSL-RL's PPO, so where it "
                "bootstraps is unknown."
            )
        return use_final_obs(runner)


class RlGames(Training):
    stock_bootstrap = "the one before it"
    replaced = (*Training.replaced, "Runner", "register_rl_games_env")

    def configure(self, env_cfg: Any, agent_cfg: Any) -> None:
        if agent_cfg.get("pbt", {}).get("enabled"):
            raise UnsupportedError("Population-based training restarts its script, without us.")
        if not agent_cfg["params"]["config"].get("value_bootstrap", True):
            self._keep_bootstrap(
                "value_bootstrap is off, so this is the stock run. To bootstrap time-outs, pass "
                "agent.params.config.value_bootstrap=True"
            )

    def Runner(self, *args: Any) -> Any:
        from gymvec_compat.trainers.rl_games import use_final_obs

        return use_final_obs(self._stock["Runner"](*args))

    def register_rl_games_env(self, env: Any) -> None:
        def group_and_clip(result: Any) -> None:
            obs, *_, extras = result
            extras[SHOWN] = obs
            if "final_obs" in extras:
                extras["final_obs"] = env._process_obs(extras["final_obs"])

        _after_step(env, group_and_clip)
        self._stock["register_rl_games_env"](env)


class Skrl(Training):
    stock_bootstrap = "the next episode's first"
    replaced = (*Training.replaced, "SkrlVecEnvWrapper")
    _is_bootstrap_kept_off = False

    def configure(self, env_cfg: Any, agent_cfg: Any) -> None:
        agent = agent_cfg["agent"]
        kind = str(agent.get("class")).lower()
        is_on_policy = kind in _SKRL_ON_POLICY and not env_cfg.is_finite_horizon
        # The script has left just the overrides in sys.argv.
        paths = {each.lstrip("+").partition("=")[0] for each in sys.argv[1:]}
        if is_on_policy and not agent.get(_BOOTSTRAP):
            if f"agent.agent.{_BOOTSTRAP}" in paths:
                self._keep_bootstrap(
                    f"{_BOOTSTRAP} is off as you asked, so returns cross time-outs"
                )
                self._is_bootstrap_kept_off = True
            else:
                agent[_BOOTSTRAP] = True
                self.changes.append(f"{_BOOTSTRAP} is turned on")
        if kind == "amp":
            self.changes.append("an episode's last amp_obs is from before the reset")

    def convert(self, env: Any) -> FinalObsEnv:
        is_multi_agent = hasattr(env.unwrapped, "possible_agents")
        return (MultiAgentFinalObsEnv if is_multi_agent else FinalObsEnv)(env, **self._options)

    def SkrlVecEnvWrapper(self, *args: Any, **kwargs: Any) -> Any:
        from gymvec_compat.trainers.skrl import NEXT_OBSERVATIONS, NEXT_STATES, Shown, flat_inputs

        env = self._stock["SkrlVecEnvWrapper"](*args, **kwargs)

        def name_next_inputs(result: Any) -> None:
            observations, *_, extras = result
            final: tuple[Any, Any] = (observations, env.state())
            extras[SHOWN] = Shown(*final)
            if "final_obs" in extras:
                final = flat_inputs(env, extras["final_obs"], extras.get("final_state"))
            extras[NEXT_OBSERVATIONS], extras[NEXT_STATES] = final

        if not self._is_bootstrap_kept_off:  # The agent's hook would turn it on.
            _after_step(env, name_next_inputs)
        return env


def _after_step(env: Any, amend: Callable[[Any], None]) -> None:
    step = env.step

    def step_and_amend(actions: Any) -> Any:
        result = step(actions)
        amend(result)
        return result

    env.step = step_and_amend


LIBRARIES: dict[str, type[Training]] = {
    "rsl_rl": RslRl,
    "sb3": Sb3,
    "skrl": Skrl,
    "rl_games": RlGames,
    "torchrl": TorchRl,
}
