"""Applying ``wrappers=``. Gymnasium's classes are replaced by ours, adapted, or refused."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers import vector

from gymvec_compat import wrappers as ours
from gymvec_compat.arrays.final_obs import (
    FinalObs,
    format_final_obs,
    is_object_array,
    read_final_obs,
)
from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.transfer import as_tensors
from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import Wrapper

_CONVERSIONS = ("ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch")
_REMEDIES = {
    "Autoreset": "Pass autoreset_mode='SameStep' or 'NextStep' instead",
    "OrderEnforcing": "Leave it out: a step before reset() raises already",
    "PassiveEnvChecker": "Leave it out, and use gymvec_compat.testing.check_vector_env",
    "DiscretizeAction": "Use gymvec_compat.wrappers.TransformAction with a function for a batch",
}


def apply_wrappers(envs: Envs, wrappers: Iterable[Callable[..., Any]]) -> Envs:
    for wrapper in wrappers:
        envs = _apply(envs, wrapper)
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"The wrapper {wrapper!r} returned {envs!r}. It must return a VectorEnv: use one "
                "from gymvec_compat.wrappers, or subclass gymnasium.vector.VectorWrapper."
            )
    return envs


def _apply(envs: Envs, wrapper: Callable[..., Any]) -> Any:
    original, args, keywords = _unpack(wrapper)
    if inspect.isclass(original) and original.__module__.startswith("gymnasium.wrappers."):
        return _replacement(original)(envs, **_bind(original, args, keywords))
    try:
        return wrapper(envs)
    except (AssertionError, TypeError) as error:
        # Gymnasium's single-env base class rejects a vector env, without saying what to do.
        if inspect.isclass(original) and issubclass(original, gym.Wrapper):
            raise UnsupportedError(
                f"{original.__name__} wraps a single env, but wrappers= gives it a VectorEnv "
                f"({error}). Subclass gymnasium.vector.VectorWrapper instead, or use one from "
                "gymvec_compat.wrappers."
            ) from error
        raise


def _unpack(wrapper: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if not isinstance(wrapper, functools.partial):
        return wrapper, (), {}
    original, args, keywords = _unpack(wrapper.func)
    return original, args + wrapper.args, keywords | wrapper.keywords


def _bind(original: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments after the env, by the names that ``original`` gives them."""
    self_and_env = (None, None)
    signature = inspect.signature(original.__init__)
    try:
        bound = signature.bind(*self_and_env, *args, **keywords)
    except TypeError as error:
        accepted = ", ".join(list(signature.parameters)[len(self_and_env) :]) or "only the env"
        raise TypeError(
            f"{original.__name__} in wrappers=: {error}. It takes {accepted}. Give arguments as "
            f"functools.partial({original.__name__}, name=value)."
        ) from None
    named = dict(list(bound.arguments.items())[len(self_and_env) :])
    more: dict[str, Any] = named.pop("kwargs", {})
    return named | more


def _replacement(original: type) -> Any:
    """What stands in for one of Gymnasium's classes."""
    name = original.__name__
    if name.startswith("Transform") and not issubclass(original, VectorEnv):
        raise UnsupportedError(
            f"gymnasium.wrappers.{name} calls its function for one env, but here it would get a "
            f"batch. Write the function for a batch, and use gymnasium.wrappers.vector.{name} or "
            f"gymvec_compat.wrappers.{name}."
        )
    if name in ours.__all__:
        return getattr(ours, name)
    if name in _CONVERSIONS:
        raise UnsupportedError(
            f"Gymnasium's {name} cannot convert every final_obs. Leave it out, and pass "
            "array_type='torch' or 'numpy', with output_device= if need be."
        )
    if name not in vector.__all__:
        remedy = _REMEDIES.get(
            name,
            "Use gymvec_compat.wrappers.TransformObservation, TransformAction or TransformReward "
            "with a function for a batch, or write a gymnasium.vector.VectorWrapper",
        )
        raise UnsupportedError(f"Gymnasium's {name} wraps a single env only. {remedy}.")
    return functools.partial(_apply_vector_class, name)


def _apply_vector_class(name: str, envs: Envs, /, **arguments: Any) -> Envs:
    original = getattr(vector, name)
    if issubclass(original, vector.VectorizeTransformObservation):
        _require(envs, name, "Observation", unless=AutoresetMode.SAME_STEP)
        original = _with_final_obs(original)
    elif issubclass(original, vector.VectorizeTransformReward):
        _require(envs, name, "Reward", unless=AutoresetMode.NEXT_STEP)
    elif issubclass(original, vector.VectorizeTransformAction):
        _require(envs, name, "Action")
        return _ActionCopies(_build(original, envs, arguments))
    elif name != "HumanRendering":
        raise UnsupportedError(
            f"Gymnasium's {name} is not known to keep final_obs and masked resets right. To use "
            f"it as it is, pass lambda envs: {name}(envs, ...)."
        )
    elif not describe(envs).is_made_of_single_envs:
        raise UnsupportedError(
            "Gymnasium's HumanRendering needs render() to give a frame for each row. Use the "
            "simulator's own viewer, or gymvec_compat.wrappers.RecordVideo."
        )
    return _build(original, envs, arguments)


def _require(envs: Envs, name: str, kind: str, unless: AutoresetMode | None = None) -> None:
    described = describe(envs)
    needs = [] if described.find("array_type") == "numpy" else ["array_type='numpy'"]
    if (described.mode or AutoresetMode.NEXT_STEP) is unless:
        others = " or ".join(repr(mode.value) for mode in AutoresetMode if mode is not unless)
        needs.append(f"autoreset_mode={others}")
    if needs:
        raise UnsupportedError(
            f"Gymnasium's {name} is right only with {' and '.join(needs)}. Pass that, or use "
            f"gymvec_compat.wrappers.Transform{kind} with a function for a batch."
        )


def _build(original: Any, envs: Envs, arguments: dict[str, Any]) -> Envs:
    name = original.__name__
    try:
        built: Envs = original(envs, **arguments)
        if isinstance(built, vector.VectorizeTransformObservation) and hasattr(
            built.wrapper, "func"
        ):
            # Some fail on some spaces only once they see an observation.
            built.observations(copy.deepcopy(envs.observation_space).sample())
    except (AssertionError, AttributeError, TypeError, ValueError, gym.error.Error) as error:
        raise UnsupportedError(
            f"Gymnasium's {name} does not accept this env or these arguments "
            f"({error or type(error).__name__}). Correct them (obs_group= gives one group "
            "instead of the dict), or use a Transform wrapper from gymvec_compat.wrappers."
        ) from error
    if hasattr(built, "wrapper") and not hasattr(built.wrapper, "func"):
        raise UnsupportedError(
            f"Gymnasium's {name} needs a Transform wrapper, which "
            f"{type(built.wrapper).__name__} is not. Pass that class in wrappers= by itself."
        )
    return built


@functools.cache
def _with_final_obs(original: Any) -> type:
    """A subclass that also transforms the ``final_obs`` of a masked reset."""

    def reset(self: Any, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        final = read_final_obs(info, as_tensors(obs))
        obs = self.observations(obs)
        if final is not None:
            batch = as_tensors(self.observations(tree_map(np.asarray, final.batch)))
            final = FinalObs(choose(final.mask, batch, as_tensors(obs)), final.mask)
            dense = not is_object_array(info["final_obs"])
            info["final_obs"] = format_final_obs(final, tensors=False, dense=dense)
        return obs, info

    return type(original.__name__, (original,), {"reset": reset, "__doc__": original.__doc__})


class _ActionCopies(Wrapper):
    """Gymnasium's action wrappers take NumPy arrays only, and write into them."""

    _uses_info = False

    def before_step(self, actions: Any) -> Any:
        return actions
