"""Calling a policy on the batch, and adapting those that were written for something else."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import CPU, Transfer, as_tensor, to_numpy
from gymvec_compat.arrays.trees import Tree, row_of, tree_leaves, tree_map
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.attributes import Attribute
from gymvec_compat.core.layers import find_attribute
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation.batch import Batch, Mask
from gymvec_compat.evaluation.summaries import DEFAULT_POLICY
from gymvec_compat.state.hooks import Hooks

Policy: TypeAlias = Callable[[Any], Any]

#: The names of the policy's group in Isaac Lab and in mjlab.
_GROUPS = ("policy", "actor")


def per_row(policy: Policy) -> Policy:
    """Adapt a policy that takes one observation. It is called once for each row, which is slow.

    If it has a ``reset()`` method, each row gets a copy, which is reset as its episodes start.

    Example:
        >>> import numpy as np
        >>> push = per_row(lambda obs: int(obs[0] > 0))
        >>> push(np.array([[0.5], [-0.5]]))
        array([1, 0])
    """
    if not callable(policy):
        raise TypeError(f"{policy!r} is not callable. Pass a function of one observation.")
    return _PerRow(policy)


def from_sb3(model: Any, *, deterministic: bool = True, normalize: Any = None) -> Policy:
    """Adapt a Stable-Baselines3 model: plain, recurrent or maskable.

    Args:
        model: It sees the group ``policy`` or ``actor`` if there is one, as under ``to_sb3``.
        deterministic: Whether to take the most likely action rather than a sample.
        normalize: The ``VecNormalize`` that it was trained with, if any. It is not updated.
            ``False`` says that the model takes the env's observations as they are.
    """
    if not _is_sb3_model(model):
        raise TypeError(f"{model!r} has no predict(). Pass a model, such as PPO.load(path).")
    return _Sb3Policy(model, deterministic, normalize)


class _PerRow:
    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._copies: dict[int, Any] = {}

    def reset(self, mask: Any) -> None:
        if hasattr(self._policy, "reset"):
            for row in as_tensor(mask).nonzero().flatten().tolist():
                if row not in self._copies:
                    self._copies[row] = copy.deepcopy(self._policy)
                self._copies[row].reset()

    def __call__(self, obs: Tree) -> Tree:
        rows = range(len(next(tree_leaves(obs))))
        return _stack([self._copies.get(row, self._policy)(row_of(obs, row)) for row in rows])


def _stack(actions: list[Any]) -> Tree:
    first = actions[0]
    if isinstance(first, Mapping):
        return {key: _stack([action[key] for action in actions]) for key in first}
    if isinstance(first, tuple):
        return tuple(_stack(list(parts)) for parts in zip(*actions, strict=True))
    return torch.stack(actions) if isinstance(first, torch.Tensor) else np.array(actions)


class _Sb3Policy:
    def __init__(self, model: Any, deterministic: bool, normalize: Any) -> None:
        self._model, self._deterministic = model, deterministic
        own = getattr(model, "get_vec_normalize_env", lambda: None)()
        # SB3 sets this under a VecNormalize alone, and saves it with the model.
        had_one = getattr(model, "_last_original_obs", None) is not None
        if had_one and own is None and normalize is None:
            raise UnsupportedError(
                "This model was trained with a VecNormalize, which its file does not hold. Pass "
                "evaluation.from_sb3(model, normalize=that), or normalize=False if the env's "
                "observations need none."
            )
        self._normalize = own if normalize is None else None if normalize is False else normalize
        space = getattr(model, "observation_space", None)
        self._takes_groups = isinstance(space, spaces.Dict) and bool(space.keys() & _GROUPS)
        self._download = Transfer(CPU)
        self._state: Any = None
        self._starts: Mask | None = None
        self._masks: Attribute | None = None

    def for_env(self, envs: Any) -> "_Sb3Policy":
        """A copy that asks ``envs`` for the legal actions, if the model takes them."""
        policy = copy.copy(self)
        if "action_masks" in inspect.signature(self._model.predict).parameters:
            policy._masks = find_attribute(envs, "action_masks")
            if not policy._masks.exists:
                raise UnsupportedError(
                    f"{type(self._model).__name__} takes action masks, but the env has no method "
                    "action_masks(). Add it, or pass a function that calls model.predict()."
                )
        return policy

    def reset(self, mask: Any) -> None:
        self._starts = as_tensor(mask).cpu().numpy().copy()
        if self._starts.all():
            self._state = None

    def __call__(self, obs: Tree) -> Any:
        if isinstance(obs, Mapping) and not self._takes_groups:
            obs = next((obs[name] for name in _GROUPS if name in obs), obs)
        obs = tree_map(to_numpy, self._download(obs))
        if self._normalize is not None:
            obs = self._normalize.normalize_obs(obs)
        starts, self._starts = self._starts, np.zeros(len(next(tree_leaves(obs))), dtype=bool)
        more = {}
        if (masks := self._masks) is not None:
            rows = masks.for_each_row(masks.call(), numpy=True)
            more["action_masks"] = np.stack([to_numpy(row) for row in self._download(rows)])
        actions, self._state = self._model.predict(
            obs, state=self._state, episode_start=starts, deterministic=self._deterministic, **more
        )
        return actions


def named_policies(given: Any, batch: Batch, seed: int | None) -> dict[str, Policy]:
    named = given if isinstance(given, Mapping) else {DEFAULT_POLICY: given}
    if not named or not all(isinstance(name, str) for name in named):
        raise ValueError(f"Policies need names, not {list(named)}. Pass {{'name': policy, ...}}.")
    return {name: _as_policy(policy, batch, seed) for name, policy in named.items()}


def _as_policy(policy: Any, batch: Batch, seed: int | None) -> Any:
    if isinstance(policy, str) and policy.strip().lower() == "random":
        space = copy.deepcopy(batch.envs.action_space)
        # Not the seed itself, or the actions would repeat the draws of Gymnasium's first reset.
        space.seed(int(np.random.default_rng(seed).integers(2**32)))
        return lambda obs: space.sample()
    if not callable(policy) and _is_sb3_model(policy):
        policy = from_sb3(policy)
    if isinstance(policy, _Sb3Policy):
        return policy.for_env(batch.envs)
    if not callable(policy):
        raise TypeError(
            f"policy={policy!r} is not callable. Pass a function from a batch of observations to "
            "a batch of actions, a Stable-Baselines3 model, or 'random'."
        )
    try:
        inspect.signature(getattr(policy, "reset", lambda mask: None)).bind("mask")
    except TypeError:
        raise TypeError(
            f"{type(policy).__name__}.reset must take one argument: a mask of the rows whose "
            "episodes start. For a policy of one observation, use evaluation.per_row(policy)."
        ) from None
    except ValueError:
        pass  # Compiled methods have no signature to check.
    return policy


def _is_sb3_model(model: Any) -> bool:
    return callable(getattr(model, "predict", None))


def _recurrent_module(policy: Any) -> Any:
    """RSL-RL's recurrent model. Up to version 3, its inference policy is a method of that."""
    owner = getattr(policy, "__self__", policy)
    is_recurrent = isinstance(owner, torch.nn.Module) and getattr(owner, "is_recurrent", False)
    return owner if is_recurrent and hasattr(owner, "reset") else None


def own_memory(policy: Any) -> Hooks:
    """Within this, RSL-RL's model has an empty memory. That of its training then comes back."""
    model = _recurrent_module(policy)
    return Hooks(
        (part, name, None)
        for part in (() if model is None else model.modules())
        for name in ("hidden_state", "hidden_states")
        if name in vars(part) and isinstance(getattr(part, "rnn", None), torch.nn.RNNBase)
    )


class Actor:
    """Calls a policy, and gives its actions the form that the env takes."""

    def __init__(self, name: str, policy: Policy, batch: Batch) -> None:
        self.name, self._policy, self._batch = name, policy, batch
        model = _recurrent_module(policy)
        self._reset = getattr(policy if model is None else model, "reset", None)
        self._subject = "The policy" if name == DEFAULT_POLICY else f"The policy {name!r}"
        self._read: ActionReader | None = None
        self._checks = _holds_arrays(batch.envs.single_action_space)

    def restart(self, rows: Mask) -> None:
        if self._reset is None:
            return
        try:
            with torch.no_grad():
                self._reset(self._batch.to_env(rows))
        except RuntimeError as error:
            # A memory that a trainer made in inference mode can be cleared only in that mode.
            if "inference tensor" not in str(error):
                raise
            with torch.inference_mode():
                self._reset(self._batch.to_env(rows))

    def act(self) -> Any:
        with torch.no_grad():
            actions = self._policy(self._batch.obs)
        return self._checked(actions) if self._checks else actions

    def _checked(self, actions: Any) -> Any:
        batch, device = self._batch, self._batch.device or CPU
        if self._read is None:
            self._read = ActionReader(batch.envs.single_action_space, batch.num_envs, device, None)
        # In Next-Step, the actions of the rows that wait are ignored.
        filler = batch.waiting
        ignored = Rows.where(torch.from_numpy(filler).to(device)) if filler.any() else None
        try:
            tensors = self._read(actions, ignored)
        except (ValueError, TypeError) as error:
            raise type(error)(
                f"{self._subject} returned bad actions: {error} For a policy of one observation, "
                "use gymvec_compat.evaluation.per_row(policy)."
            ) from None
        if batch.described.is_all_ours:
            # Such an env checks for itself, so once is enough to name the culprit.
            self._checks = False
            return actions
        if batch.device is not None:
            return tensors
        is_float = isinstance(actions, np.ndarray) and actions.dtype.kind == "f"
        if is_float and tensors.is_floating_point():
            return actions.reshape(tensors.shape)  # Doubles keep their precision.
        return tree_map(to_numpy, tensors)


def _holds_arrays(space: Any) -> bool:
    try:
        check_array_space(space)
    except UnsupportedError:
        return False
    return True
