"""Random draws that always come out the same, for comparing runs that draw in different orders."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

#: Off centre, so that noise and pushes are not zero.
QUANTILE = 0.7


def _filled(draw, value):
    """``draw``, for the shape and type of its result alone."""

    def pinned(*args, **kwargs):
        if kwargs.get("generator") is not None:
            return draw(*args, **kwargs)
        return draw(*args, **kwargs | {"generator": torch.Generator()}).fill_(
            value(*args, **kwargs)
        )

    return pinned


def _integer(*args, low=0, high=None, **_):
    bounds = [each for each in args if isinstance(each, int)] + ([] if high is None else [high])
    low, high = [low, *bounds][-2:]
    return low + int(QUANTILE * (high - low))


def _uniform(tensor, low=0.0, high=1.0, **_):
    return low + QUANTILE * (high - low)


def _normal(tensor, mean=0.0, std=1.0, **_):
    return mean + QUANTILE * std


@contextmanager
def pinned_draws():
    """Fails if a draw from torch's global generator got past it."""
    constants = [
        *((torch, name, lambda *_, **__: QUANTILE) for name in ("rand", "rand_like")),
        *((torch, name, lambda *_, **__: QUANTILE) for name in ("randn", "randn_like")),
        *((torch, name, _integer) for name in ("randint", "randint_like")),
        (torch, "multinomial", lambda *_, **__: 0),
        (torch.Tensor, "uniform_", _uniform),
        (torch.Tensor, "normal_", _normal),
    ]
    with ExitStack() as patches:
        for owner, name, value in constants:
            pinned = _filled(getattr(owner, name), value)
            patches.enter_context(mock.patch.object(owner, name, pinned))
        yield
    unused = torch.Generator().manual_seed(torch.initial_seed())
    assert torch.equal(torch.get_rng_state(), unused.get_state()), "a draw was not pinned"
