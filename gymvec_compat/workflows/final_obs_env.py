"""A simulator's env as its own training scripts expect it, with true final observations."""

from typing import Any

import gymnasium as gym

from gymvec_compat.arrays.info import Info
from gymvec_compat.core.describe import describe
from gymvec_compat.trainers.common import Source
from gymvec_compat.trainers.endings import DivergenceGuard, last_step_entries
from gymvec_compat.trainers.learner_hooks import SHOWN


class FinalObsEnv(gym.Env[Any, Any]):
    """Takes the place of ``env`` beneath the simulator's own wrapper for a trainer.

    That wrapper still decides spaces, clipping and seeding, so the run stays the stock one. A step
    differs from the bare one only where a row ends:

    - ``extras["final_obs"]`` is the final observation, and per-row extras are the last step's.
    - ``truncated`` marks just the rows to bootstrap. The other ended rows are terminated.

    Args:
        env: The bare env, as ``gym.make`` gives it.
        marks_steps: Whether the extras say that a step is ours, as RSL-RL's hook needs.
        options: Those of ``wrap``.
    """

    def __init__(self, env: Any, marks_steps: bool = False, **options: Any) -> None:
        self._bare = env.unwrapped
        self._source = Source(env, options)
        if (simulator := describe(self._source.envs).simulator) is not None:
            simulator.reads_logs = False  # See _extras().
        self._marks_steps, self._guard = marks_steps, DivergenceGuard()
        self.metadata, self.render_mode = self._bare.metadata, self._bare.render_mode
        self.spec = getattr(self._bare, "spec", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_bare"), name)

    @property
    def unwrapped(self) -> Any:
        return self._bare

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        obs, _ = self._source.envs.reset(seed=seed, options=options)
        return obs, self._extras()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        obs, reward, terminated, truncated, info = self._source.step(actions)
        self._guard.see(obs)
        extras = self._extras() | ({SHOWN: obs} if self._marks_steps else {})
        if "final_obs" not in info:
            return obs, reward, terminated, truncated, extras
        final_obs, diverged = self._guard.replace(
            info["final_obs"], obs, self._source.ended_ids(info)
        )
        extras |= last_step_entries(info, diverged) | {"final_obs": final_obs}
        terminated |= diverged
        return obs, reward, terminated, info["_final_obs"] ^ terminated, extras

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self._bare.render(*args, **kwargs)

    def close(self) -> None:
        self._source.envs.close()

    def _extras(self) -> Info:
        """The task's own: a log entry stays in them until it is replaced, and curves show that."""
        return {key: value for key, value in self._bare.extras.items() if key != "final_obs"}
