"""What this package's envs and wrappers share, and which layer of a stack has an attribute."""

from typing import Any, ClassVar, TypeVar

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from gymvec_compat.core.attributes import Attribute
from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.core.set_state import HOW_TO_SET_STATE

Layer = TypeVar("Layer", bound="OwnLayer")


class OwnLayer:
    """The base of this package's envs and wrappers, by which they are told from others'."""

    num_envs: int
    #: Whether it gives info as a list with one dict for each row.
    lists_info: ClassVar[bool] = False
    #: Whether it reports or stores each episode, and so must see every ending.
    counts_episodes: ClassVar[bool] = False
    #: Whether it also stores an episode that a reset abandons.
    stores_episodes: ClassVar[bool] = False
    #: A wrapper takes these from the layer beneath, so that they are found only once.
    _waiting: WaitingRows

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of the task or of a wrapper, or read an attribute: one value for each row.

        A batched task's method runs once. An array, a nest of arrays or a list with one item for
        each row is split into rows. Any other result is repeated.

        Example:
            >>> from gymvec_compat import testing, wrap
            >>> envs = wrap(testing.SameStepCounterEnv())
            >>> envs.set_attr("lengths", [4, 5, 6])
            >>> envs.call("lengths"), envs.get_attr("device")
            ((tensor(4), tensor(5), tensor(6)), ('cpu', 'cpu', 'cpu'))
        """
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) would bypass this env. Use its own {name}().")
        if name == "reset_to":
            raise ValueError(f"call({name!r}) would bypass this env. Use {HOW_TO_SET_STATE}.")
        attribute = find_attribute(self, name)
        numpy = getattr(self, "array_type", "numpy") == "numpy"
        return attribute.for_each_row(attribute.call(*args, **kwargs), numpy)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As :meth:`call`, with no arguments."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute, from one value or from a list or tuple with one for each row.

        A per-row array is written in place. What all rows share takes only one value.
        """
        attribute = find_attribute(self, name)
        attribute.write(attribute.one_for_each_row(values))

    @property
    def _max_episode_steps(self) -> int:
        """The longest episode, under the name that LeRobot asks for."""
        limits = [getattr(self, each, None) for each in ("max_episode_steps", "max_episode_length")]
        if not any(limits):
            raise AttributeError("This env has no time limit. Pass max_episode_steps=.")
        return int(min(filter(None, limits)))

    @property
    def is_async(self) -> bool:
        """Tianshou asks this before it steps rows by their ids, as no ``VectorEnv`` can.

        :meta private:
        """
        raise AttributeError(
            "A Gymnasium VectorEnv has no is_async. For Tianshou's Collector, use the class "
            "TianshouEnvs from the manual's page 'Trainers' (docs/trainers.md)."
        )

    def __len__(self) -> int:
        return self.num_envs

    def __enter__(self: Layer) -> Layer:
        return self

    def __exit__(self: Any, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Leave the simulator open, as it may be the user's. Gymnasium 1.2 closes it here."""

    def _converted(self) -> list[Any]:
        """The objects that a conversion stands for, which no ``env`` attribute leads to."""
        return []


def layers_of(env: Any) -> list[Any]:
    """``env`` and all that it wraps, from the outside in."""
    layers = [env]
    while isinstance(layers[-1], VectorWrapper | gym.Wrapper):
        layers.append(layers[-1].env)
    return layers


def find_attribute(envs: Any, name: str) -> Attribute:
    """``name`` in the single envs, or else in the outermost wrapper, or else in the task.

    Where nothing has it, it is the task's.
    """
    owners = whole_stack(envs)
    task = owners[-1]
    if has_single_envs := isinstance(task, SyncVectorEnv | AsyncVectorEnv):
        # An error would end an asynchronous worker, so ask before reading.
        if all(task.call("has_wrapper_attr", name)):
            return Attribute(task, name, envs.num_envs, in_single_envs=True)
    elif name in ("observation_space", "action_space"):
        return Attribute(envs, f"single_{name}", envs.num_envs)
    ours = [each for each in owners if isinstance(each, OwnLayer)]
    others = [each for each in owners if not isinstance(each, OwnLayer) or _adds(each, name)]
    is_private = name.startswith("_") and name != "_max_episode_steps"
    for owner in (*others, *([] if is_private else ours)):
        if hasattr(owner, name):
            return Attribute(owner, name, envs.num_envs)
    return Attribute(task, name, envs.num_envs, in_single_envs=has_single_envs, exists=False)


def whole_stack(env: Any) -> list[Any]:
    """As :func:`layers_of`, and on through every conversion, down to the task."""
    layers = layers_of(env)
    converted = layers[-1]._converted() if isinstance(layers[-1], OwnLayer) else ()
    return layers + [layer for each in converted for layer in whole_stack(each)]


def own_layers(env: Any) -> list[OwnLayer]:
    """This package's layers in the :func:`whole_stack`."""
    return [layer for layer in whole_stack(env) if isinstance(layer, OwnLayer)]


def _adds(layer: OwnLayer, name: str) -> bool:
    """Whether a wrapper has ``name`` of its own, and not for the task or for its inner workings."""
    if not isinstance(layer, VectorWrapper):
        return False
    if name.startswith("_"):
        return not type(layer).__module__.startswith("gymvec_compat.") and hasattr(layer, name)
    return not getattr(getattr(type(layer), name, None), "is_forwarded", False)
