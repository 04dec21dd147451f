"""``--algorithm SAC`` and ``TD3`` in Isaac Lab's scripts for skrl and SB3, which expect PPO."""

import argparse
import copy
import os
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.workflows import off_policy
from gymvec_compat.workflows.checkpoints.settings import read_settings
from gymvec_compat.workflows.isaaclab.script import Script

_ALGORITHMS = ("SAC", "TD3")
#: For ``--max_iterations``: as many as in most of Isaac Lab's configs for RSL-RL.
_STEPS_IN_ITERATION = 24
_CONFIGS = Path(off_policy.__file__).with_name("configs")


class OffPolicy(Script, ABC):
    """It only adds choices to ``--algorithm``, until the agent's config turns out to need it.

    Args:
        script: For training or for playing.
        training: The script's ``Training``, or ``None`` under ``play``.
        stack: It is closed when the script has run.
    """

    library: str
    replaced = ("add_launcher_args", "_parse_args", "resolve_task_config")
    is_chosen = False

    def __init__(self, script: ModuleType, training: Any, stack: ExitStack) -> None:
        super().__init__(script)
        self._training, self._stack = training, stack
        #: As a task would register a config of its own for each algorithm.
        self._entry_points = {f"{self.library}_{a.lower()}_cfg_entry_point": a for a in _ALGORITHMS}

    def _parse_args(self, argv: list[str]) -> Any:
        self._arguments = arguments = self._stock["_parse_args"](argv)
        if arguments.agent is None:
            arguments.algorithm = arguments.algorithm or self._algorithm_of_checkpoint()
            names = {algorithm: name for name, algorithm in self._entry_points.items()}
            arguments.agent = names.get(arguments.algorithm)
        return arguments

    def _algorithm_of_checkpoint(self) -> str | None:
        for folder in self._run_folders():
            with suppress(OSError, ValueError, TypeError, KeyError):  # It is another kind of run.
                manifest: Any = read_settings(folder / "run.json")
                return self._entry_points[manifest["metadata"]["agent"]]
        return None

    def _run_folders(self) -> list[Path]:
        return list(Path(self._arguments.checkpoint or "").parents)[:2]

    def resolve_task_config(self, task: str, entry_point: str, **kwargs: Any) -> tuple[Any, Any]:
        defaults = []
        if algorithm := self._entry_points.get(entry_point):
            spec = gym.spec(task.split(":")[-1])
            config = _CONFIGS / f"{self.library}_{algorithm.lower()}.yaml"
            defaults = [(spec, "kwargs", {entry_point: str(config)} | spec.kwargs)]
        with Hooks(defaults):
            env_cfg, self._cfg = self._stock["resolve_task_config"](task, entry_point, **kwargs)
        self.is_chosen = self._is_off_policy()
        if self.is_chosen:
            self._take_over()
            if self._training and (iterations := self._arguments.max_iterations) is not None:
                num_envs = self._arguments.num_envs or env_cfg.scene.num_envs
                self._set_length(_STEPS_IN_ITERATION * iterations, num_envs)
                self._arguments.max_iterations = None
        return env_cfg, self._cfg

    @abstractmethod
    def _is_off_policy(self) -> bool: ...

    @abstractmethod
    def _take_over(self) -> None: ...

    @abstractmethod
    def _set_length(self, steps: int, num_envs: int) -> None: ...

    def _check_groups(self, env: Any, *observed: str) -> None:
        groups = list(env.unwrapped.single_observation_space)
        if "policy" not in groups:
            raise UnsupportedError(
                f"{self.library} observes the group policy, but this task has only {groups}. Give "
                "the actor's group that name."
            )
        if self._training and (others := [name for name in groups if name not in observed]):
            self._training.changes.append(f"{self.library} does not observe {', '.join(others)}")

    def _record_bounds(self, env: Any, low: Any, high: Any) -> None:
        """The config is saved again, with what the task or a checkpoint has decided."""
        from isaaclab.utils.io import dump_yaml

        self._training.changes.append(off_policy.describe_bounds(low, high))
        self._cfg["action_bounds"] = [low.tolist(), high.tolist()]
        dump_yaml(os.path.join(env.cfg.log_dir, "params", "agent.yaml"), self._cfg)

    @property
    def _task_name(self) -> str:
        from isaaclab_rl.entrypoints.common import normalize_task_name

        return str(normalize_task_name(self._arguments.task))


class SkrlOffPolicy(OffPolicy):
    library = "skrl"

    def __init__(self, *args: Any) -> None:
        from gymvec_compat.workflows.off_policy import skrl

        super().__init__(*args)
        self._skrl = skrl

    def add_launcher_args(self, parser: argparse.ArgumentParser) -> None:
        option: Any = parser._option_string_actions["--algorithm"]
        option.choices, option.type = [*option.choices, *_ALGORITHMS], str.upper
        self._stock["add_launcher_args"](parser)

    def _is_off_policy(self) -> bool:
        return self._skrl.is_off_policy(self._cfg)

    def _take_over(self) -> None:
        names = ("create_isaaclab_env", "SkrlVecEnvWrapper", "import_skrl_runner")
        self._stack.enter_context(self.replacing(*names))
        experiment = self._cfg["agent"]["experiment"]
        if "action_bounds" in self._cfg:
            experiment["directory"] = experiment["directory"] or self._task_name

    def _set_length(self, steps: int, num_envs: int) -> None:
        self._cfg["trainer"]["timesteps"] = steps

    def create_isaaclab_env(self, *args: Any, **_: Any) -> Any:
        return self._stock["create_isaaclab_env"](*args, convert_marl_to_single_agent=True)

    def SkrlVecEnvWrapper(self, env: Any, **kwargs: Any) -> Any:
        self._check_groups(env, "policy", "critic")
        task = env.unwrapped
        env = self._skrl.fit(self._stock["SkrlVecEnvWrapper"](env, **kwargs), self._cfg)
        if not self._training:
            self._skrl.only_act(self._cfg)
            return env
        self._training.changes.append(self._skrl.check_buffer(env, self._cfg))
        if isinstance(env, self._skrl.FlatEnv):
            self._training.before_start = partial(self._record_bounds, task, env.low, env.high)
        return env

    def import_skrl_runner(self, framework: str) -> Any:
        return self._skrl.make_runner


class Sb3OffPolicy(OffPolicy):
    library = "sb3"

    def __init__(self, *args: Any) -> None:
        from gymvec_compat.workflows.off_policy import sb3

        super().__init__(*args)
        self._sb3 = sb3

    def add_launcher_args(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--algorithm", type=str.upper, choices=["PPO", *_ALGORITHMS], help="PPO by default."
        )
        parser.set_defaults(agent=None)
        self._stock["add_launcher_args"](parser)

    def _parse_args(self, argv: list[str]) -> Any:
        arguments = super()._parse_args(argv)
        arguments.agent = arguments.agent or "sb3_cfg_entry_point"
        if arguments.algorithm and not self._training:
            # Unlike the default, this passes over the runs of other algorithms.
            arguments.checkpoint = arguments.checkpoint or "best"
        return arguments

    def _run_folders(self) -> list[Path]:
        """Without a checkpoint, ``play`` takes the task's newest run."""
        if self._training or self._arguments.checkpoint or not self._arguments.task:
            return super()._run_folders()
        return sorted(Path("logs", "sb3", self._task_name).glob("*"), key=os.path.getmtime)[-1:]

    def _is_off_policy(self) -> bool:
        asked = self._arguments.algorithm
        named = str(self._cfg.pop("algorithm", asked or "PPO")).upper()
        if named != (asked or named) or named not in ("PPO", *_ALGORITHMS):
            raise UnsupportedError(
                f"The config {self._arguments.agent} has the algorithm {named}, which is not "
                f"{asked or 'PPO, SAC or TD3'}."
            )
        if named != "PPO":
            self._cfg["algorithm"] = named
        return named != "PPO"

    def _take_over(self) -> None:
        self._cfg.setdefault("action_bounds", off_policy.AUTO)
        self._stack.enter_context(self.replacing("process_sb3_cfg", "Sb3VecEnvWrapper"))
        if self._training:
            self._training.make_agent = self._make_agent
            return
        self.PPO = SimpleNamespace(load=partial(self._sb3.load_to_act, self._cfg["algorithm"]))
        self._stack.enter_context(self.replacing("PPO"))

    def _set_length(self, steps: int, num_envs: int) -> None:
        self._cfg["n_timesteps"] = steps * num_envs

    def process_sb3_cfg(self, cfg: dict[str, Any], num_envs: int) -> Any:
        return self._stock["process_sb3_cfg"](copy.deepcopy(cfg), num_envs)  # Ours stays plain.

    def Sb3VecEnvWrapper(self, env: Any, **kwargs: Any) -> Any:
        self._check_groups(env, "policy")
        env = self._stock["Sb3VecEnvWrapper"](env, **kwargs)
        self._sb3.fit(env, self._cfg)
        if self._training:
            self._training.changes.append(self._sb3.check_buffer(env, self._cfg))
            self._task = env.unwrapped
        return env

    def _make_agent(self, policy: str, env: Any, **cfg: Any) -> Any:
        def record_bounds() -> None:
            self._record_bounds(self._task, env.action_space.low, env.action_space.high)

        self._training.before_start = record_bounds
        # The script made this copy of the config before fit() had settled the network's size.
        if cfg.get("policy_kwargs", {}).get("net_arch") == off_policy.AUTO:
            cfg["policy_kwargs"]["net_arch"] = self._cfg["policy_kwargs"]["net_arch"]
        return self._sb3.make_agent(policy, env, **cfg)


OFF_POLICY: dict[str, type[OffPolicy]] = {"skrl": SkrlOffPolicy, "sb3": Sb3OffPolicy}
