"""The code in a skrl config. Its runner evaluates some texts, and pastes others into a class."""

import ast
import re
from collections.abc import Iterator
from typing import Any

_EVALUATED = re.compile(r".*_(scheduler|preprocessor|noise)")
_OWN_CLASSES = {"KLAdaptiveLR", "RunningStandardScaler", "GaussianNoise", "OrnsteinUhlenbeckNoise"}
#: A name, a number or nothing. Wherever it is pasted, it calls nothing.
_WORD = re.compile(r"\w*|[-+.\de]+")
_TOKENS = {"OBSERVATIONS", "STATES", "ACTIONS", "ONE"}
_TOKENS |= {"OBSERVATION_SPACE", "STATE_SPACE", "ACTION_SPACE"}
_FUNCTIONS = {"concatenate", "permute", "one_hot_encoding", "elu", "leaky_relu", "relu", "selu"}
_FUNCTIONS |= {"sigmoid", "softmax", "softplus", "softsign", "tanh"}
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Name, ast.Call),
)


def code_in(cfg: dict[str, Any]) -> Iterator[str]:
    """Each text that would run as more than skrl's own classes and its language for networks."""
    yield from _evaluated(cfg)
    for role, model in cfg["models"].items():
        yield from _pasted(role)
        if not isinstance(model, dict):
            continue
        names = set(_TOKENS)
        for container in model.get("network", ()):
            yield from _pasted(container | {"input": ""})
            yield from _unless_arithmetic(container["input"], names)
            names.add(container["name"])
        yield from _pasted(model | {"network": "", "output": ""})
        yield from _unless_arithmetic(model.get("output", "ACTIONS"), names)


def _evaluated(cfg: dict[str, Any]) -> Iterator[str]:
    for key, value in cfg.items():
        if isinstance(value, dict):
            yield from _evaluated(value)
        if _EVALUATED.fullmatch(str(key)) and str(value) not in {*_OWN_CLASSES, "None"}:
            yield str(value)


def _pasted(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _pasted(each)
    elif not _WORD.fullmatch(str(value)):
        yield str(value)


def _unless_arithmetic(text: Any, names: set[str]) -> Iterator[str]:
    """``text``, unless it only combines and indexes ``names`` with skrl's functions."""
    nodes = list(ast.walk(ast.parse(str(text), mode="eval")))
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    if not (
        all(isinstance(node, _SYNTAX) for node in nodes)
        and all(getattr(each, "id", None) in _FUNCTIONS for each in calls)
        and all(each in calls or each.id in names for each in nodes if isinstance(each, ast.Name))
    ):
        yield str(text)
