"""The base of all wrappers. It handles the autoreset modes, so that a subclass need not."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, check_array_space, unbatch_space
from gymvec_compat.arrays.transfer import CPU, as_tensor, like, resolve_device, to_numpy
from gymvec_compat.arrays.trees import Tree, holds_tensors, tree_leaves, tree_map
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.autoreset import ResetPlan, WaitingRows
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.layers import OwnLayer
from gymvec_compat.core.reset_arguments import parse_reset_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers.truncation import CutStep

if TYPE_CHECKING:
    _VectorWrapper = VectorWrapper[Any, Any, Any, Any, Any]
else:
    _VectorWrapper = VectorWrapper  # Not generic in Gymnasium 1.2.

_INTERRUPTED = "failed in an earlier call, after the env had moved on"


@dataclass(frozen=True, slots=True)
class StepResult:
    """What :meth:`Wrapper.after_step` gets. Reward and flags are tensors, also over NumPy envs.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> class MarkEndings(wrappers.Wrapper):
        ...     def after_step(self, step):
        ...         step.info["ended"] = step.as_output(step.ended)
        >>> envs = MarkEndings(wrap(testing.SameStepCounterEnv(), array_type="numpy"))
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> envs.step([0, 0, 0])[4]["ended"]
        array([ True, False, False])
    """

    #: As the env gave it. In Same-Step, an ended row shows its next episode already.
    obs: Any
    reward: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    #: A dict that the wrapper may add to.
    info: Any
    #: A mask of the rows whose step belongs to no episode, or ``None``. Only Next-Step has them.
    filler: torch.Tensor | None
    _is_numpy: bool

    @property
    def ended(self) -> torch.Tensor:
        """A new mask of the rows that are terminated or truncated."""
        return self.terminated | self.truncated

    def as_output(self, tensors: Any) -> Any:
        """A tensor, or a nest of them, in the env's array type."""
        return tree_map(to_numpy, tensors) if self._is_numpy else tensors


class _Forwarded:
    """An attribute of a layer beneath. Gymnasium's own wrappers forward none of them."""

    is_forwarded = True

    def __init__(self, settable: bool = False) -> None:
        self._settable = settable

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self
        if self._name in vars(wrapper):
            return vars(wrapper)[self._name]
        return getattr(self._holder(wrapper), self._name)

    def __set__(self, wrapper: Any, value: Any) -> None:
        if self._settable:
            setattr(self._holder(wrapper), self._name, value)
        else:
            vars(wrapper)[self._name] = value

    def _holder(self, wrapper: Any) -> Any:
        described = describe(wrapper.env)
        for layer in described.layers:
            # Asking a layer that only forwards would double the work with each wrapper.
            forwards = getattr(type(layer), self._name, None) is self
            if self._name in vars(layer) if forwards else hasattr(layer, self._name):
                return layer
        raise AttributeError(f"Neither {described.base} nor its wrappers have {self._name!r}.")


class Wrapper(OwnLayer, _VectorWrapper):
    """The base for a wrapper that is right in all three modes and under masked resets.

    Override any of :meth:`before_step`, :meth:`after_step` and :meth:`start_episodes`. They work
    on tensors, whatever the env's array type, and run outside inference mode. Change an
    episode's state only in the last two, so that a call that the env rejects changes nothing.

    Where the env has them, a wrapper forwards ``native``, ``device``, ``cfg``, ``step_dt``,
    ``max_episode_length``, ``finite_horizon``, a settable ``episode_length_buf``,
    ``autoreset_mode``, ``array_type``, ``output_device``, ``final_obs_format`` and
    ``max_episode_steps``.

    Example:
        >>> import torch
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> class Discount(wrappers.Wrapper):
        ...     weights = 1.0
        ...     def start_episodes(self, rows):
        ...         self.weights = torch.where(rows, 1.0, self.weights)
        ...     def after_step(self, step):
        ...         self.weights = self.weights / 2
        ...         return step.reward * self.weights
        >>> envs = Discount(wrap(testing.SameStepCounterEnv(), autoreset_mode="NextStep"))
        >>> _ = envs.reset()
        >>> [envs.step([0, 0, 0])[1][0].item() for _ in range(4)]
        [0.5, 0.25, 0.0, 0.5]
    """

    native = _Forwarded()
    device = _Forwarded()
    cfg = _Forwarded()
    step_dt = _Forwarded()
    max_episode_length = _Forwarded()
    finite_horizon = _Forwarded()
    episode_length_buf = _Forwarded(settable=True)
    array_type = _Forwarded()
    output_device = _Forwarded()
    final_obs_format = _Forwarded()
    max_episode_steps = _Forwarded()

    #: Whether it may read or write info, which must then be a dict.
    _uses_info: ClassVar[bool] = True
    #: Whether it keeps statistics, and so must know which steps are filler.
    _counts_steps: ClassVar[bool] = False

    def __init__(self, env: Envs) -> None:
        name = type(self).__name__
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{name} needs a gymnasium.vector.VectorEnv, not {type(env).__name__}. Convert a "
                "batched env with gymvec_compat.wrap(env) first."
            )
        self._beneath = describe(env)
        if self._uses_info and self._beneath.lists_info:
            raise UnsupportedError(f"{name} needs info as a dict. Put DictInfoToList after it.")
        if self._beneath.mode is None:
            raise UnsupportedError(
                f"{env} has no metadata['autoreset_mode'], so {name} cannot know where its "
                "episodes start. Set that key, or use gymvec_compat.wrap(env, native_mode=...)."
            )
        super().__init__(env)
        self.autoreset_mode = self._beneath.mode
        self.metadata = {**env.metadata, "autoreset_mode": self.autoreset_mode}
        self._is_all_ours = self._beneath.is_all_ours
        #: Whether info has ``"_final_obs"`` on just the steps where a row ends.
        self._info_marks_resets = (
            self.autoreset_mode is AutoresetMode.SAME_STEP
            and self._is_all_ours
            and not self._beneath.lists_info
        )
        # The env's array type and device. For an env that does not declare them, a reset tells.
        self._is_numpy: bool = self._beneath.find("array_type", "numpy") == "numpy"
        self._device = resolve_device(self._beneath.find("output_device", CPU))
        self._action_readers: dict[tuple[bool, torch.device], ActionReader] = {}
        self._waiting = WaitingRows()
        #: The waiting rows that a ``TimeLimit`` has ended, and the env believes to be running.
        self._cut = WaitingRows()
        self._needs_full_reset: str | None = None

    def before_step(self, actions: Any) -> Any:
        """Return the actions for the env, given a checked copy of the caller's as tensors."""
        return actions

    def after_step(self, step: StepResult) -> torch.Tensor | None:
        """Take note of a step, and return new rewards or ``None``. A filler row's stays 0."""
        return None

    def start_episodes(self, rows: torch.Tensor) -> None:
        """Clear the state of the rows in this mask. It may be all false. Do not write to it.

        It is called after a reset, and after the :meth:`after_step` of a step that resets rows.
        """

    def set_observation_space(self, single: Space) -> None:
        """Declare one row's observation space, and the batch's with it."""
        self.single_observation_space = single
        self.observation_space = batch_space(single, self.num_envs)

    def set_action_space(self, single: Space) -> None:
        """Declare one row's action space, and the batch's with it."""
        self.single_action_space = single
        self.action_space = batch_space(single, self.num_envs)

    @outside_inference_mode
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every row, or those of ``options["reset_mask"]``."""
        mask, others = parse_reset_options(options, self.num_envs)
        if mask is not None and self._needs_full_reset and not mask.all():
            self._check_running("a masked reset")
        if mask is None:
            obs, info = self.env.reset(seed=seed, options=None if options is None else others)
        else:
            obs, info = self._reset_rows(mask, seed, others)
        self._learn_arrays(obs)
        rows = None
        if mask is not None and not self._needs_full_reset:
            # An env that cannot reset rows alone may have reset more than it was asked to.
            really = info.get("_final_obs", mask) if isinstance(info, dict) else mask
            rows = as_tensor(really).to(self._device, copy=True)
        self._waiting.remove(rows)
        self._cut.remove(rows)

        self._needs_full_reset = _INTERRUPTED
        result = self._process_reset(obs, dict(info) if self._uses_info else info, rows)
        self._needs_full_reset = None
        return result

    @outside_inference_mode
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step every row."""
        self._check_running("step")
        obs, reward, terminated, truncated, info = self._step_env(self._process_actions(actions))

        self._needs_full_reset = _INTERRUPTED
        is_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        step = StepResult(
            obs,
            as_tensor(reward),
            as_tensor(terminated),
            as_tensor(truncated),
            dict(info) if self._uses_info else info,
            self._waiting.mask if is_next_step else None,
            not isinstance(reward, torch.Tensor),
        )
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._waiting.set(self._ended_rows(step))
        new = self._process_step(step)
        if new.reward is not step.reward:
            reward = like(new.reward, reward)
        if new.truncated is not step.truncated:
            truncated = like(new.truncated, truncated)
        self._needs_full_reset = None
        return new.obs, reward, terminated, truncated, new.info

    # These three call the public hooks. Wrappers that need more than those override them.

    def _process_actions(self, actions: Any) -> Any:
        if type(self).before_step is Wrapper.before_step:
            return actions  # Reading them costs a copy.
        return self._for_env(self.before_step(self._read_actions(actions)))

    def _process_step(self, step: StepResult) -> StepResult:
        step = self._run_after_step(step)
        if (restarted := self._restarted_rows(step)) is not None:
            self.start_episodes(restarted)
        return step

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        """``rows`` masks those that were really reset; ``None`` means all."""
        if rows is None:
            rows = torch.ones(self.num_envs, dtype=torch.bool, device=self._device)
        self.start_episodes(rows)
        return obs, info

    def _run_after_step(self, step: StepResult) -> StepResult:
        reward = self.after_step(step)
        if reward is None:
            return step
        if reward.shape != step.reward.shape:
            raise ValueError(
                f"{type(self).__name__} made rewards of shape {tuple(reward.shape)}. It gets a "
                f"batch, and must give one reward for each row: shape {tuple(step.reward.shape)}."
            )
        # Always a new tensor, as the hook may return state that start_episodes clears.
        reward = reward.clone() if step.filler is None else reward.masked_fill(step.filler, 0)
        return replace(step, reward=reward)

    def _ended_rows(self, step: StepResult) -> Rows | torch.Tensor | None:
        """Outside Same-Step. A layer of ours beneath has their ids, which saves a GPU wait."""
        if not self._is_all_ours:
            return step.ended
        rows = cast(OwnLayer, self.env)._waiting.rows
        return rows if rows is None or rows.mask.device == self._device else step.ended

    def _any_ended(self, step: StepResult) -> bool:
        """Only over another library's env or wrapper does the answer cost a wait for a GPU."""
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            return self._waiting.rows is not None
        return "_final_obs" in step.info if self._info_marks_resets else bool(step.ended.any())

    def _restarted_rows(self, step: StepResult) -> torch.Tensor | None:
        """The rows that show a first observation; ``None`` if it is known for free that none do."""
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            return step.filler
        if not self._info_marks_resets:
            return step.ended
        return as_tensor(step.info["_final_obs"]) if "_final_obs" in step.info else None

    def _step_env(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        cut = self._cut.rows
        if cut is None or self.closed:
            return self.env.step(actions)
        if self.autoreset_mode is AutoresetMode.DISABLED:
            self._waiting.refuse_step()
        if self._beneath.converted is not None:
            # Bad actions must raise before any reset. Filler rows get a neutral action.
            actions = self._for_env(self._action_reader(self.env)(actions, self._waiting.rows))
        filler = CutStep(self.env, self._device, lambda: self.env.step(actions), self._reset_rows)
        result = filler.follow(ResetPlan(restart=cut))
        self._cut.remove(None)
        return result

    def _cut_episodes(self, rows: torch.Tensor) -> None:
        """Make ``rows`` wait for their reset, though the env has not ended them.

        The lowest wrapper takes their filler step, so those above it see an ordinary one. In
        Disabled it refuses the step.
        """
        self._waiting.add(rows)
        if isinstance(self.env, Wrapper):
            self.env._cut_episodes(rows)
        else:
            self._cut.add(rows)

    def _reset_rows(
        self, mask: torch.Tensor, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Any]:
        """A masked reset of the env, with a mask and an options dict that it may keep."""
        base = self._beneath.base
        if type(base).__module__.startswith("gymnasium.envs.") and not mask.all():
            raise UnsupportedError(
                f"{base} ignores reset_mask and resets every row. Make it with "
                "vectorization_mode='sync', or reset it with no mask."
            )
        sent = mask.cpu().numpy().copy() if self._is_numpy else mask.to(self._device, copy=True)
        return self.env.reset(seed=seed, options={**(options or {}), "reset_mask": sent})

    def _read_actions(self, actions: Any) -> Tree:
        """New tensors, from any form that a converted env takes, checked against our own space."""
        read = self._action_reader(self)
        try:
            return read(actions, None)
        except ValueError:
            # A filler row's action may be anything. Finding those rows synchronises a GPU.
            if self._waiting.rows is None:
                raise
        return read(actions, self._waiting.rows)

    def _action_reader(self, layer: Envs) -> ActionReader:
        """For the action space of ``layer``, which is this wrapper or its env."""
        key = layer is self, self._device
        if key not in self._action_readers:
            space = check_array_space(layer.single_action_space)
            self._action_readers[key] = ActionReader(space, self.num_envs, self._device, None)
        return self._action_readers[key]

    def _for_env(self, tensors: Tree) -> Tree:
        return tree_map(to_numpy, tensors) if self._is_numpy else tensors

    def _learn_arrays(self, obs: Tree) -> None:
        if isinstance(self.env, Wrapper):
            self._is_numpy, self._device = self.env._is_numpy, self.env._device
        else:
            self._is_numpy = not holds_tensors(obs)
            self._device = CPU if self._is_numpy else next(tree_leaves(obs)).device

    def _check_running(self, call: str) -> None:
        if self._needs_full_reset and not self.closed:
            raise ResetNeeded(
                f"{type(self).__name__} {self._needs_full_reset}. Call reset() with no mask "
                f"before {call}."
            )


def declared_space(
    kind: str, batched: Space | None, single: Space | None, num_envs: int
) -> Space | None:
    """One row's space, from whichever of ``<kind>_space`` and ``single_<kind>_space`` was given."""
    for name, space in ((f"{kind}_space", batched), (f"single_{kind}_space", single)):
        if space is not None and not isinstance(space, spaces.Space):
            raise TypeError(f"{name}={space!r} is not a space. Pass one from gymnasium.spaces.")
    if single is None:
        return None if batched is None else unbatch_space(batched, num_envs)
    if batched is not None and batched != batch_space(single, num_envs):
        raise ValueError(
            f"{kind}_space={batched} is not {num_envs} rows of single_{kind}_space={single}. "
            f"Pass single_{kind}_space alone."
        )
    return check_array_space(single)


def leaf_spaces(space: Any) -> Tree:
    """``space`` as nested dicts and tuples of its array spaces, for ``tree_map``."""
    if isinstance(space, spaces.Dict):
        return {key: leaf_spaces(part) for key, part in space.items()}
    return tuple(map(leaf_spaces, space)) if isinstance(space, spaces.Tuple) else space


def check_function(func: object) -> None:
    if not callable(func):
        raise TypeError(f"func={func!r} is not callable. Pass a function that takes a batch.")
