"""What a report keeps so that it can be traced and repeated."""

import functools
import platform
from importlib.metadata import distributions
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.evaluation.batch import Batch
from gymvec_compat.evaluation.report_format import plain


def provenance_of(batch: Batch, **arguments: Any) -> dict[str, Any]:
    """The env and the installed packages, with the ``arguments`` of ``evaluate``."""
    source = batch.described.source
    specs = (batch.described.base.spec, getattr(source, "spec", None))
    spec = next((each for each in specs if isinstance(each, EnvSpec)), None)
    about = {
        "task": type(source).__name__ if spec is None else spec.id,
        "keywords": {} if spec is None else spec.kwargs,
        "wrappers": [type(layer).__name__ for layer in batch.described.layers[:-1]],
        "num_envs": batch.num_envs,
        "device": str(getattr(source, "device", "cpu")),
        "autoreset_mode": batch.mode.value,
    }
    # repr() shortens an array, such as a terrain's mesh, which plain() would copy whole.
    short = tree_map(lambda v: repr(v) if getattr(v, "ndim", 0) else v, about | arguments)
    return dict(plain(short | {"python": platform.python_version(), "packages": _packages()}))


@functools.cache
def _packages() -> dict[str, str]:
    """Of two with one name, that which Python finds first."""
    found = [each.metadata for each in distributions()]
    return dict(sorted({m["Name"]: m["Version"] for m in found[::-1] if "Name" in m}.items()))
