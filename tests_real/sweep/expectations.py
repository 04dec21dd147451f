"""What to expect of a task, read from its classes and its config without running it."""

import ast
import functools
import inspect
import pkgutil
import re
import textwrap

from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP

_STOCK_MODULES = ("isaaclab.envs.", "mjlab.envs.", "gymnasium.", "builtins", "typing")
_OVERRIDES = ("step", "reset", "_reset_idx", "_get_observations", "_reset_envs_from_buffer")
_STEPS_PHYSICS = re.compile(r"\bsim\.step\(")
_WRITES = re.compile(r"\.write_\w+_to_sim\w*\(")
_TRAINS = re.compile(r"feature_extractor\.step\(|\.backward\(")

INTERVAL_EVENTS = "interval events"
WRITING_COMMANDS = "commands that write to the simulation"
PHYSICS_IN_RESET = "physics stepped in reset"
TRAINS = "observing trains a network"


def traits(env_class, cfg):
    own = [cls for cls in env_class.__mro__ if not f"{cls.__module__}.".startswith(_STOCK_MODULES)]
    found = [f"own {name}" for name in _OVERRIDES if any(name in vars(cls) for cls in own)]
    events, commands = (_terms(getattr(cfg, name, None)) for name in ("events", "commands"))
    observations = [t for g in _terms(getattr(cfg, "observations", None)) for t in _terms(g)]
    resetting = [_reached(env_class, "_reset_idx")]
    resetting += [_source(term.func) for term in events if term.mode == "reset"]
    observing = [_reached(env_class, "_get_observations")]
    observing += [_source(term.func) for term in observations if hasattr(term, "func")]
    can_train = getattr(getattr(cfg, "feature_extractor", None), "train", True)
    can_train = can_train and getattr(getattr(cfg, "feature_extractor", None), "enabled", True)
    tests = {
        INTERVAL_EVENTS: any(term.mode == "interval" for term in events),
        WRITING_COMMANDS: any(_WRITES.search(_command_source(term)) for term in commands),
        PHYSICS_IN_RESET: any(map(_STEPS_PHYSICS.search, resetting)),
        TRAINS: can_train and any(map(_TRAINS.search, observing)),
    }
    return found + [name for name, holds in tests.items() if holds]


def expected(found):
    """For each mode, what the manual's limits imply for a task with these traits."""
    verdicts = dict.fromkeys(MODES, "exact")
    if PHYSICS_IN_RESET in found:
        verdicts[NEXT_STEP] = verdicts[DISABLED] = "refused if rows end apart"
    if TRAINS in found:
        verdicts[SAME_STEP] = verdicts[DISABLED] = "refused"
    if "own _reset_envs_from_buffer" in found:
        verdicts = dict.fromkeys(MODES, "refused")
    return {mode.value: verdict for mode, verdict in verdicts.items()}


def _terms(cfg):
    values = cfg.values() if isinstance(cfg, dict) else getattr(cfg, "__dict__", {}).values()
    return [value for value in values if hasattr(value, "__dataclass_fields__")]


def _command_source(term):
    # mjlab's configs name their class only in the annotation of ``build``.
    if hasattr(term, "class_type"):
        return _source(term.class_type)
    name = type(term).__name__.removesuffix("Cfg")
    return _source(getattr(inspect.getmodule(type(term)), name))


def _source(thing):
    """The code of a function, or of a class and its bases. Isaac Lab may give either by name."""
    if isinstance(thing, str):
        thing = pkgutil.resolve_name(str(thing))
    owners = (
        [c for c in thing.__mro__ if c.__module__ != "builtins"]
        if inspect.isclass(thing)
        else [thing]
    )
    return "\n".join(map(_code, owners))


def _reached(cls, name):
    """The code of a method, and of all that it calls on ``self``."""
    names, code = [name], ""
    for each in names:
        for owner in cls.__mro__:
            if inspect.isfunction(method := vars(owner).get(each)):
                code += _code(method)
        names += sorted(set(re.findall(r"\bself\.(\w+)\(", code)) - set(names))
    return code


@functools.cache
def _code(thing):
    """Without comments, which may mention a call that is not made."""
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(thing)))) + "\n"
