"""``DirectRLEnv``."""

from collections.abc import Callable
from typing import Any

from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.hooks import Hook
from gymvec_compat.simulators.isaaclab.workflow import Workflow


class DirectWorkflow(Workflow):
    def __init__(self, env: Any, outer: Any = None) -> None:
        super().__init__(env, outer)
        _refuse_mask_native_reset(env)
        # Isaac Lab 2 has no such method: its ``step`` adds the noise inline.
        self._has_whole_pass = hasattr(env, "_compute_observations")
        self._pass_name = "_compute_observations" if self._has_whole_pass else "_get_observations"
        self._native_pass = getattr(env, self._pass_name)
        self._is_noisy = bool(env.cfg.observation_noise_model)
        self.returns_pass_output = self._has_whole_pass or not self._is_noisy

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # Noise can carry an observation past its declared bounds.
        observations = None if self._is_noisy else self.outer.single_observation_space
        return observations, self.outer.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env, "_get_rewards"

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        return self.env, self._pass_name, lambda: run_pass(self._native_pass)

    def observe(self) -> Tree:
        obs = self.env.obs_buf = self._native_pass()
        if self._is_noisy and not self._has_whole_pass:
            obs["policy"] = self.env._observation_noise_model(obs["policy"])
        return obs


def _refuse_mask_native_reset(env: Any) -> None:
    """Catch the plain cases now. The others are caught when a row first ends."""
    code = getattr(getattr(type(env), "_reset_envs_from_buffer", None), "__code__", None)
    if code is not None and {"_reset_idx", "_reset_envs_from_buffer"}.isdisjoint(code.co_names):
        raise UnsupportedError(
            f"{type(env).__name__}._reset_envs_from_buffer() resets rows by mask, without "
            "_reset_idx(), so no mode can reach their final observation. Have it call "
            "self._reset_idx(env_ids)."
        )
