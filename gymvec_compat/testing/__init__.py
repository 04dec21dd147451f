"""Mock envs, Hypothesis strategies and a checker, for authors of simulators and tasks."""

import importlib
from types import ModuleType

from gymvec_compat.testing import mocks
from gymvec_compat.testing.checker import check_vector_env
from gymvec_compat.testing.mocks import (
    CounterEnv,
    CounterTask,
    DisabledCounterEnv,
    IdResetCounterEnv,
    MaskResetCounterEnv,
    SameStepCounterEnv,
    counter_vector_env,
)
from gymvec_compat.testing.report import CheckFailed, CheckReport, RuleResult, Status

# ``strategies`` is left out so that ``import *`` works without Hypothesis.
__all__ = [
    "CheckFailed",
    "CheckReport",
    "CounterEnv",
    "CounterTask",
    "DisabledCounterEnv",
    "IdResetCounterEnv",
    "MaskResetCounterEnv",
    "RuleResult",
    "SameStepCounterEnv",
    "Status",
    "check_vector_env",
    "counter_vector_env",
    "mocks",
]


def __getattr__(name: str) -> ModuleType:
    if name != "strategies":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return importlib.import_module(f"{__name__}.strategies")
    except ModuleNotFoundError as error:
        if error.name != "hypothesis":
            raise
        raise ModuleNotFoundError(
            "The strategies need Hypothesis. Install this package with its extra: "
            "pip install '.[test]'.",
            name=error.name,
        ) from error
