"""What the adapters share: the env that they read from, and its spaces as trainers know them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space, map_space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.conversion import wrap
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.tensors import version_of

BOUND_ACTIONS = "Pass action_bounds=(low, high), such as (-1.0, 1.0), to this call or to make_vec."

_TRAINERS_CHOICE = ("autoreset_mode", "array_type", "final_obs_format")


class Source:
    """``envs`` in Same-Step, with tensors and a dense ``final_obs``, converted only if need be.

    Args:
        envs: A ``VectorEnv``, or a bare env.
        options: The user's, for ``wrap``.
        numpy: Whether an env that gives NumPy arrays or the object format will do as it is.
        masked_resets: Whether the trainer ever resets some rows alone.
    """

    def __init__(
        self, envs: Any, options: dict[str, Any], numpy: bool = False, masked_resets: bool = False
    ) -> None:
        for name in options.keys() & {*_TRAINERS_CHOICE}:
            raise TypeError(
                f"{name}={options[name]!r} was given, but the trainer decides that. Leave it out."
            )
        envs = describe(envs).with_dict_info
        given = describe(envs).layers if describe(envs).is_vector_env else ()
        options = {name: value for name, value in options.items() if value is not None}
        if options or not _is_ready(envs, numpy):
            # A wrapper may reset some rows alone, as TimeLimit does.
            options.setdefault("masked_resets", masked_resets or bool(options.get("wrappers")))
            envs = wrap(envs, **options)
            if not _is_ready(envs, numpy):
                envs = wrap(envs)  # What was passed in wrappers= may be any kind of env.
        self.envs: Envs = envs
        self.num_envs: int = envs.num_envs
        self.device: torch.device = envs.output_device
        self.native = envs.native
        #: Where users expect attributes to be found, from the outside in.
        self.owners = (*describe(envs).layers, *given, self.native)
        self._finite_horizon = getattr(envs, "finite_horizon", False)

    def step(self, actions: Any) -> tuple[Tree, Any, Any, Any, Info]:
        """As the env's step, but a finite-horizon task's own time-outs are terminations."""
        obs, reward, terminated, truncated, info = self.envs.step(actions)
        if self._finite_horizon and "final_obs" in info:
            cut_short = truncated & info.get("cut_short", False)
            terminated, truncated = terminated | (truncated ^ cut_short), cut_short
        return obs, reward, terminated, truncated, info

    def ended_ids(self, info: Info) -> torch.Tensor:
        """The rows of ``info["_final_obs"]``. Finding them again would wait for a GPU."""
        mask, known = info["_final_obs"], self.envs.unwrapped._outputs.final_rows  # type: ignore[attr-defined]
        is_known = known is not None and known.mask is mask and version_of(mask) == 0
        return known.ids if is_known else mask.nonzero()[:, 0]  # type: ignore[no-any-return]

    def owner_of(self, name: str) -> Any:
        """The outermost wrapper, or else the simulator's env, that has the attribute ``name``."""
        for owner in self.owners:
            if hasattr(owner, name):
                return owner
        raise AttributeError(f"Neither {self.envs} nor its simulator has the attribute {name!r}.")


class TaskAccess:
    """Gives an adapter the task's methods and attributes, as a converted env does."""

    _source: Source

    @property
    def vector_env(self) -> Envs:
        """The Gymnasium env that the adapter steps, with its wrappers."""
        return self._source.envs

    @property
    def step_dt(self) -> float:
        """Seconds of simulated time in a step."""
        return float(self._source.envs.step_dt)  # type: ignore[attr-defined]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._source.envs.call(name, *args, **kwargs)  # type: ignore[attr-defined]

    def get_attr(self, name: str, /) -> Any:
        return self.call(name)

    def set_attr(self, name: str, values: Any, /) -> None:
        self._source.envs.set_attr(name, values)  # type: ignore[attr-defined]


def _is_ready(envs: Any, numpy: bool) -> bool:
    if not describe(envs).is_all_ours or envs.autoreset_mode is not AutoresetMode.SAME_STEP:
        return False
    return numpy or (envs.array_type, envs.final_obs_format) == ("torch", "dense")


class Groups:
    """The actor sees the group ``policy``, or ``actor`` as in mjlab, and the critic ``critic``.

    An observation with neither group is the actor's as a whole.
    """

    def __init__(self, space: Any) -> None:
        names = space.spaces if isinstance(space, spaces.Dict) else {}
        self._name = next((name for name in ("policy", "actor") if name in names), None)
        self.policy_space: Space = names[self._name] if self._name else space
        self.critic_space: Space | None = names.get("critic") if self._name else None

    def policy(self, obs: Tree) -> Tree:
        return obs[self._name] if self._name else obs

    def critic(self, obs: Tree) -> Tree:
        return None if self.critic_space is None else obs["critic"]


def check_actions(space: Space, trainer: str, *kinds: type[Space]) -> None:
    """Refuse actions that ``trainer`` cannot produce."""
    if not isinstance(space, kinds):
        raise UnsupportedError(
            f"{trainer} needs actions in a {' or '.join(kind.__name__ for kind in kinds)}, but "
            f"this env's are {space}. Map them with gymvec_compat.wrappers.TransformAction, or "
            "join a multi-agent task's with Isaac Lab's multi_agent_to_single_agent."
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and space.start.any():
        raise UnsupportedError(
            f"{trainer} counts actions from 0, but this env's are {space}. Shift them with "
            "gymvec_compat.wrappers.TransformAction."
        )


def named(tree: Any) -> Mapping[str, Any] | None:
    """The parts of a dict or tuple, or of such a space, under string keys. ``None`` for a leaf."""
    if isinstance(tree, torch.Tensor):
        return None
    if isinstance(tree, Mapping):
        return tree
    if isinstance(tree, tuple | list | spaces.Tuple):
        return {str(index): part for index, part in enumerate(tree)}
    return None


def as_floats(space: Space, applies: Callable[[Any], bool]) -> Space:
    """``space`` with float32 in each Box whose dtype ``applies``."""

    def convert(leaf: Any) -> Any:
        if not (isinstance(leaf, spaces.Box) and applies(leaf.dtype)):
            return leaf
        with np.errstate(over="ignore"):
            return spaces.Box(leaf.low.astype(np.float32), leaf.high.astype(np.float32))

    return map_space(convert, space)


def for_networks(tree: Tree) -> Tree:
    """``tree`` with dicts for its tuples and without doubles, which networks do not take."""
    if (parts := named(tree)) is not None:
        return {key: for_networks(part) for key, part in parts.items()}
    return tree.float() if tree.dtype is torch.float64 else tree


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Within this, a failed import names the extra that installs a version that works."""
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"This trainer cannot be imported ({error}). Install it with: "
            f"pip install 'gymvec-compat[{extra}]'",
            name=error.name,
        ) from error
