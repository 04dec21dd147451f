"""One step's result, on its way out through a wrapper."""

from dataclasses import dataclass
from typing import Any

import torch

from gymvec_compat.arrays.trees import Tree


@dataclass(slots=True)
class Step:
    """One step's result, in the env's own array type. A wrapper replaces what it changes."""

    obs: Tree
    reward: Any
    terminated: Any
    truncated: Any
    info: Any
    #: In Next-Step, a mask of the rows that this step only restarted. Otherwise ``None``.
    filler: torch.Tensor | None = None
