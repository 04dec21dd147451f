"""What all the wrappers share: the mode, masked resets, filler rows and forwarded attributes."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import CPU, as_tensor, resolve_device
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.env import OwnLayer
from gymvec_compat.core.reset_arguments import parse_reset_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers._layers import Forwarded, find, mode_of
from gymvec_compat.wrappers._restarts import FillerSteps
from gymvec_compat.wrappers._step import Step

if TYPE_CHECKING:
    _VectorWrapper = VectorWrapper[Any, Any, Any, Any, Any]
else:
    _VectorWrapper = VectorWrapper  # Not generic in Gymnasium 1.2.

_INTERRUPTED = "failed in an earlier call, after the env had moved on"


class Wrapper(OwnLayer, _VectorWrapper):
    """Subclasses fill in the three hooks, and change their state only in the last two.

    A call that the env rejects therefore changes nothing. Hooks run outside inference mode.
    """

    native = Forwarded()
    device = Forwarded()
    cfg = Forwarded()
    max_episode_length = Forwarded()
    finite_horizon = Forwarded()
    episode_length_buf = Forwarded(settable=True)
    array_type = Forwarded()
    output_device = Forwarded()
    final_obs_format = Forwarded()
    max_episode_steps = Forwarded()

    #: Whether the hooks read or write info, which must then be a dict.
    _uses_info: ClassVar[bool] = False
    #: Whether it keeps statistics, which a step that nobody sees would spoil.
    _counts_steps: ClassVar[bool] = False

    def __init__(self, env: Envs) -> None:
        name = type(self).__name__
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{name} needs a gymnasium.vector.VectorEnv, not {type(env).__name__}. Convert a "
                "batched env with gymvec_compat.wrap(env) first."
            )
        if self._uses_info and describe(env).lists_info:
            raise UnsupportedError(f"{name} needs info as a dict. Put DictInfoToList after it.")
        super().__init__(env)
        self.autoreset_mode = mode_of(env)
        self.metadata = {**env.metadata, "autoreset_mode": self.autoreset_mode}
        # What the env speaks. A reset settles it for envs that do not say.
        self._is_numpy: bool = find(env, "array_type", "numpy") == "numpy"
        self._device = resolve_device(find(env, "output_device", CPU))
        #: In Next-Step, the rows that the next step restarts.
        self._waiting: torch.Tensor | None = None
        self._filler_steps: FillerSteps | None = None
        self._needs_full_reset: str | None = None

    def _before_step(self, actions: Any) -> Any:
        """The actions for the env."""
        return actions

    def _after_step(self, step: Step) -> None:
        """Change ``step``, whose info dict is this wrapper's to write to."""

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        """``rows`` masks those that were really reset, and may be empty; ``None`` means all."""
        return obs, info

    @outside_inference_mode
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every row, or those of ``options["reset_mask"]``."""
        mask, others = parse_reset_options(options, self.num_envs)
        if mask is None:
            obs, info = self.env.reset(seed=seed, options=None if options is None else others)
            self._learn_arrays(obs)
            rows = self._waiting = None
        else:
            restarts_all = self._needs_full_reset is not None and bool(mask.all())
            if not restarts_all:
                self._check_running("a masked reset")
            obs, info = self._reset_rows(mask, seed, others)
            self._learn_arrays(obs)
            # An env that cannot reset rows alone may have reset more than it was asked to.
            really = info.get("_final_obs", mask) if isinstance(info, dict) else mask
            rows = None if restarts_all else as_tensor(really).to(self._device, copy=True)
            waiting = self._waiting
            self._waiting = None if rows is None or waiting is None else waiting & ~rows
        if self._filler_steps is not None:
            self._filler_steps.cancel(rows)

        self._needs_full_reset = _INTERRUPTED
        result = self._after_reset(obs, dict(info) if self._uses_info else info, rows)
        self._needs_full_reset = None
        return result

    @outside_inference_mode
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._check_running("step")
        step = self._step_env(self._before_step(actions))

        self._needs_full_reset = _INTERRUPTED
        if self._uses_info:
            step.info = dict(step.info)
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            step.filler = self._waiting
            self._waiting = as_tensor(step.terminated | step.truncated)
        self._after_step(step)
        self._needs_full_reset = None
        return step.obs, step.reward, step.terminated, step.truncated, step.info

    def _step_env(self, actions: Any) -> Step:
        own = self._filler_steps
        if own is not None and own.rows is not None and self._waiting is not None:
            return own.step(self.env, actions, self._waiting, self._reset_rows)
        return Step(*self.env.step(actions))

    def _restart_next(self, rows: torch.Tensor) -> None:
        """In Next-Step, restart ``rows`` on the next step, though the env has not ended them.

        The lowest wrapper acts that step out, so those above it see an ordinary filler step.
        """
        self._waiting = rows if self._waiting is None else self._waiting | rows
        if isinstance(self.env, Wrapper):
            self.env._restart_next(rows)
            return
        if self._filler_steps is None:
            self._filler_steps = FillerSteps(self.env, self._device, self._is_numpy)
        self._filler_steps.add(rows)

    def _reset_rows(
        self, mask: torch.Tensor, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Any]:
        """A masked reset of the env, with a mask and an options dict that it may keep."""
        if type(self.unwrapped).__module__.startswith("gymnasium.envs.") and not mask.all():
            raise UnsupportedError(
                f"{self.unwrapped} ignores reset_mask and resets every row. Make it with "
                "vectorization_mode='sync', or reset it with no mask."
            )
        sent = mask.cpu().numpy().copy() if self._is_numpy else mask.to(self._device, copy=True)
        return self.env.reset(seed=seed, options={**(options or {}), "reset_mask": sent})

    def _learn_arrays(self, obs: Tree) -> None:
        if isinstance(self.env, Wrapper):
            self._is_numpy, self._device = self.env._is_numpy, self.env._device
            return
        leaf: Any = next(tree_leaves(obs), None)
        self._is_numpy = not isinstance(leaf, torch.Tensor)
        self._device = CPU if self._is_numpy else leaf.device

    def _check_running(self, call: str) -> None:
        if self._needs_full_reset and not self.closed:
            raise ResetNeeded(
                f"{type(self).__name__} {self._needs_full_reset}. Call reset() with no mask "
                f"before {call}."
            )

    def _set_observation_space(self, single: Space) -> None:
        self.single_observation_space = single
        self.observation_space = batch_space(single, self.num_envs)

    def _set_action_space(self, single: Space) -> None:
        self.single_action_space = single
        self.action_space = batch_space(single, self.num_envs)
