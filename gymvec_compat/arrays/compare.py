"""Whether two observations are the same, and where they are not."""

import torch

from gymvec_compat.arrays.trees import Tree, named_leaves


def agree(first: Tree, second: Tree) -> bool:
    """Equal, but for the rounding by which two runs of a GPU kernel can differ."""
    return difference(first, second) is None


def difference(first: Tree, second: Tree) -> str | None:
    """For a message: the first value in which ``first`` does not :func:`agree` with ``second``."""
    ones, others = (dict(named_leaves(tree, "obs")) for tree in (first, second))
    if ones.keys() != others.keys():
        return f"it has {', '.join(ones)}, and not {', '.join(others)}"
    for name, one in ones.items():
        other = others[name]
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return f"{name} is {_layout(one)}, and not {_layout(other)}"
        differs = ~_close(one, other)
        if differs.any():
            index = tuple(differs.nonzero()[0].tolist())
            return f"{name}{list(index)} is {one[index].item():g}, and not {other[index].item():g}"
    return None


def _layout(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"


def _close(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if not one.is_floating_point():
        return one == other
    tolerance = 1e-5 if one.is_cuda else 0.0
    return torch.isclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)
