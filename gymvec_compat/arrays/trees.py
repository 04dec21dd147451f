"""Nested dicts and tuples of arrays, as observations and actions are."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch

Tree: TypeAlias = Any

_SEQUENCES = (tuple, list)


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply ``function`` to each leaf of ``tree`` and the matching leaves of ``others``."""
    # Exact types first: ``isinstance`` is slow for both tensors and abstract classes.
    if type(tree) is torch.Tensor:
        return function(tree, *others)
    if type(tree) is dict or isinstance(tree, Mapping):
        if not others:
            return {
                key: function(child) if type(child) is torch.Tensor else tree_map(function, child)
                for key, child in tree.items()
            }
        return {
            key: tree_map(function, child, *[other[key] for other in others])
            for key, child in tree.items()
        }
    if isinstance(tree, _SEQUENCES):
        children = [tree_map(function, *group) for group in zip(tree, *others, strict=True)]
        return children if isinstance(tree, list) else tuple(children)
    return function(tree, *others)


def tree_leaves(tree: Tree) -> Iterator[Any]:
    """Yield the leaves in the order that :func:`tree_map` visits them."""
    if isinstance(tree, _SEQUENCES):
        children: Any = tree
    elif type(tree) is dict or (type(tree) is not torch.Tensor and isinstance(tree, Mapping)):
        children = tree.values()
    else:
        yield tree
        return
    for child in children:
        if type(child) is torch.Tensor:
            yield child
        else:
            yield from tree_leaves(child)


def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy outside any autograd graph."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.clone() if tensor.is_contiguous() else tensor.contiguous()


def copy_tree(tree: Tree) -> Tree:
    return tree_map(copy_tensor, tree)


def holds_tensors(tree: Tree) -> bool:
    return isinstance(next(tree_leaves(tree), None), torch.Tensor)


def row_of(batch: Tree, index: int) -> Tree:
    return tree_map(lambda leaf: leaf[index], batch)


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it from ``name``."""
    if isinstance(tree, Mapping | tuple | list):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, f"{name}[{key!r}]")
    else:
        yield name, tree
