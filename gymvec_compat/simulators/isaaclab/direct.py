"""``DirectRLEnv``."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.observer import Observer
from gymvec_compat.simulators.isaaclab.workflow import Workflow, is_isaac_code


class DirectWorkflow(Workflow):
    def __init__(self, env: Any, outer: Any = None) -> None:
        super().__init__(env, outer)
        # Isaac Lab 2 has no such method: its ``step`` adds the noise inline.
        self._has_whole_pass = hasattr(env, "_compute_observations")
        self._pass_name = "_compute_observations" if self._has_whole_pass else "_get_observations"
        self._native_pass = getattr(env, self._pass_name)
        self._is_noisy = bool(env.cfg.observation_noise_model)

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # Noise can carry an observation past its declared bounds.
        observations = None if self._is_noisy else self.outer.single_observation_space
        return observations, self.outer.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env, "_get_rewards"

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        method = self._native_pass

        def observe(*args: Any, **kwargs: Any) -> Tree:
            self._native_pass = functools.partial(method, *args, **kwargs)
            if self._has_whole_pass or not (self._is_noisy and self.has_reached_pass()):
                return run_pass(self._native_pass)
            # The noise has to be part of the pass, so the rest of this step must not add it again.
            obs = run_pass(self._whole_pass)
            Hooks([(self.env.cfg, "observation_noise_model", None)]).__enter__()
            return obs

        return self.env, self._pass_name, observe

    def observe(self) -> Tree:
        self.env.obs_buf = self._whole_pass()
        return self.env.obs_buf

    def _whole_pass(self) -> Tree:
        obs = self._native_pass()
        if self._is_noisy and not self._has_whole_pass:
            self._add_noise(obs)
        return obs

    def _add_noise(self, obs: Tree) -> None:
        obs["policy"] = self.env._observation_noise_model(obs["policy"])

    def check_reset_route(self, observer: Observer) -> None:
        """Tries a task's own way to reset the rows of ``reset_buf``, on the env as it was built."""
        env, calls = self.env, list[Any]()
        route = getattr(env, "_reset_envs_from_buffer", None)
        if route is None or is_isaac_code(route):
            return

        def reset_all() -> None:
            for name in ("reset_buf", *self.flag_names):
                setattr(env, name, torch.ones(env.num_envs, dtype=torch.bool, device=env.device))
            with Hooks([(env, "_reset_idx", lambda *args, **kwargs: calls.append(args))]):
                env._reset_envs_from_buffer()

        has_run = False
        with suppress(Exception):  # then a row's first ending will tell
            observer.look(reset_all, observer.scope)
            has_run = True
        if has_run and not calls:
            raise UnsupportedError(
                f"{type(env).__name__}._reset_envs_from_buffer() resets rows by mask, without "
                "_reset_idx(), so no mode can reach their final observation. Have it call "
                "self._reset_idx(env_ids)."
            )
