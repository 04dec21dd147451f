"""Final observations and states for skrl's IPPO and MAPPO."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import choose
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.workflows.final_obs_env import FinalObsEnv

#: Where the task's extras hold its state during a step.
_STATE = "gymvec_compat_state"


class MultiAgentFinalObsEnv(FinalObsEnv):
    """For a ``DirectMARLEnv``, all keyed by agent. The final state is ``extras["final_state"]``."""

    def __init__(self, env: Any, **options: Any) -> None:
        super().__init__(env, **options)
        self._state: torch.Tensor | None = None

    def state(self) -> torch.Tensor | None:
        return self._state

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        result = super().reset(seed=seed, options=options)
        self._state = self._bare.state()
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        with Hooks([(self._bare, "_compute_observations", self._with_state())]):
            obs, _, terminal, _, info = self._source.step(actions)
        self._bare.extras.pop(_STATE, None)
        self._state, extras = info.get(_STATE), self._extras()
        reward, terminated, truncated = (
            {agent: info[agent][name] for agent in obs}
            for name in ("reward", "terminated", "truncated")
        )
        self._guard.see(first := (obs, self._state))
        if "final_obs" in info:
            state = self._state
            if state is not None:
                state = choose(info["_final_obs"], info["final_info"][_STATE], state)
            ids = self._source.ended_ids(info)
            final, diverged = self._guard.replace((info["final_obs"], state), first, ids)
            extras["final_obs"], extras["final_state"] = final
            terminated = {agent: flag | terminal | diverged for agent, flag in terminated.items()}
        truncated = {agent: flag & ~terminated[agent] for agent, flag in truncated.items()}
        return obs, reward, terminated, truncated, extras

    def _with_state(self) -> Callable[[], Any]:
        """The pass with the state as its last part, so that a look takes that too."""
        env, observe = self._bare, self._bare._compute_observations

        def observe_with_state() -> Any:
            env.obs_dict = observe()
            if (state := env.state()) is not None:
                env.extras[_STATE] = state
            return env.obs_dict

        return observe_with_state
