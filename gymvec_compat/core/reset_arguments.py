"""The seed, options and mask of a ``reset`` call, checked before the simulator sees them."""

import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.core.options import suggestion

Seed: TypeAlias = int | list[int | None] | None

# Other libraries' names for the rows to reset. Passing one on would reset rows behind our back.
_FOREIGN_ROW_KEYS = ("env_ids", "env_idx", "reset_ids")


def parse_seed(seed: Any, num_envs: int) -> Seed:
    if not isinstance(seed, list | tuple | range | np.ndarray):
        return parse_single_seed(seed)
    if len(seed) != num_envs:
        raise ValueError(
            f"Got {len(seed)} seeds for {num_envs} rows. Pass one for each row, or one integer."
        )
    return [parse_single_seed(each) for each in seed]


def parse_single_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed={seed!r} is not an integer. Pass one that is 0 or more, or None.")
    if not 0 <= int(seed) < 2**63:
        raise ValueError(f"seed={seed} is out of range. Pass an integer from 0 to 2**63 - 1.")
    return int(seed)


def first_seed(seed: Seed) -> int | None:
    """The seed for the generators that all rows share."""
    return seed[0] if isinstance(seed, list) else seed


def parse_reset_options(options: Any, num_envs: int) -> tuple[torch.Tensor | None, dict[str, Any]]:
    """A copy of the mask, if there is one, and a copy of the other options."""
    if options is None:
        return None, {}
    if not isinstance(options, Mapping):
        raise TypeError(
            f"options must be a dict, not {type(options).__name__}. To reset some rows, pass "
            "options={'reset_mask': mask}."
        )
    others = {key: value for key, value in options.items() if key != "reset_mask"}
    for key in others:
        if key in _FOREIGN_ROW_KEYS or _is_misspelt_mask(key, others[key]):
            raise ValueError(
                f"{key!r} is not a reset option here. To reset some rows, pass "
                f"options={{'reset_mask': mask}} with {num_envs} booleans."
            )
    if "reset_mask" not in options:
        return None, others
    return parse_mask(options["reset_mask"], num_envs), others


def _is_misspelt_mask(key: Any, value: Any) -> bool:
    """A task's own option, such as ``reset_task``, may be as close a match as a slip is."""
    if not suggestion(key, ["reset_mask"], cutoff=0.85):
        return False
    if isinstance(value, torch.Tensor | np.ndarray):
        value = value.tolist()
    is_mask = isinstance(value, list | tuple) and all(isinstance(v, bool | np.bool_) for v in value)
    return is_mask or "mask" in str(key).lower()


def parse_mask(mask: Any, num_envs: int) -> torch.Tensor:
    expected = f"Pass {num_envs} booleans, one for each row, such as terminated | truncated"
    if not isinstance(mask, torch.Tensor):
        try:
            mask = np.asarray(mask)
        except (ValueError, TypeError) as error:
            raise TypeError(f"reset_mask is not an array ({error}). {expected}.") from error
    if mask.dtype != (torch.bool if isinstance(mask, torch.Tensor) else np.bool_):
        raise TypeError(f"reset_mask has dtype {mask.dtype}, not bool. {expected}, not indices.")
    if tuple(mask.shape) != (num_envs,):
        raise ValueError(
            f"reset_mask has shape {tuple(mask.shape)}, not ({num_envs},). {expected}."
        )
    return mask.clone() if isinstance(mask, torch.Tensor) else from_numpy(mask)


def refuse_options(simulator: str, options: dict[str, Any]) -> None:
    """For a task that reads none."""
    if options:
        raise ValueError(
            f"{simulator} would ignore the reset options {list(options)}. Leave them out, or "
            "give the task a reset() that reads them. Beside 'reset_mask', use 'set_state'."
        )


def check_seed_limit(simulator: str, seed: Seed, limit: int) -> None:
    for each in seed if isinstance(seed, list) else [seed or 0]:
        if each is None or each >= limit:
            fault = "missing" if each is None else "too large"
            raise ValueError(
                f"The seed {each} is {fault} for {simulator}. Pass an integer below {limit}."
            )
