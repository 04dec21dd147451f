"""How a trainer's stock learner comes to read final observations.

The one method in which it takes a step is wrapped, on its class. The wrapper acts only on a step
whose info has ``SHOWN``, which no other env's has.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.errors import UnsupportedError

#: In the info of each of our steps: the observation that the step returned.
SHOWN = "gymvec_compat_obs"


def hook_method(
    base: type,
    name: str,
    hook: Callable[..., Any],
    applies: Callable[[Any], bool] = lambda method: True,
) -> None:
    """Turn ``learner.name(...)`` into ``hook(method, learner, ...)``.

    That holds for ``base`` and for its subclasses, also those that are defined later, wherever
    ``applies(method)``.
    """

    def wrap_in(cls: Any) -> None:
        # It may come from a mixin, which is no subclass of the base.
        method = getattr(cls, name)
        if not hasattr(method, "gymvec_compat_hook") and applies(method):

            @functools.wraps(method)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                return hook(method, *args, **kwargs)

            hooked.gymvec_compat_hook = hook  # type: ignore[attr-defined]
            owner = next(each for each in cls.__mro__ if name in vars(each))
            setattr(owner, name, hooked)
        for subclass in cls.__subclasses__():
            wrap_in(subclass)

    stock = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        inherited = super(base, cls).__init_subclass__  # type: ignore[arg-type]
        (stock.__get__(None, cls) if stock else inherited)(**kwargs)
        wrap_in(cls)

    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
    wrap_in(base)


def check_unchanged(received: Tree, shown: Tree, adapter: str) -> None:
    """Code between the adapter and the learner must leave observations alone.

    Only a copy is compared, so a GPU is not waited for otherwise.
    """
    ours, theirs = list(tree_leaves(shown)), list(tree_leaves(received))
    if len(ours) != len(theirs) or not all(map(_is_same, ours, theirs)):
        raise UnsupportedError(
            f"The learner gets other observations than {adapter} gave, so final observations "
            f"would miss that change. Make it beneath the adapter: {adapter}(env, wrappers=[...]), "
            "with a wrapper such as gymvec_compat.wrappers.TransformObservation."
        )


def no_final_obs(adapter: str) -> UnsupportedError:
    """For a learner that was told to use final observations, on an env that is not ours."""
    return UnsupportedError(
        "Rows timed out, but the env gave no final observations. Wrap it with "
        f"gymvec_compat.trainers.{adapter} instead of its simulator's wrapper."
    )


def _is_same(ours: Any, theirs: Any) -> bool:
    if ours is theirs:
        return True
    if not (isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)):
        return False
    return ours.shape == theirs.shape and (
        ours.is_set_to(theirs.to(ours.device))
        or torch.allclose(ours.to(theirs), theirs, rtol=0, atol=0, equal_nan=True)
    )
