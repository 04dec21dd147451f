"""From batched arrays to one value for each row, for a trainer that wants lists."""

from typing import Any

import numpy as np

from gymvec_compat.arrays.info import Info, is_mask_key


def add_entries(infos: list[Info], ids: Any, info: Info, num_envs: int) -> None:
    """Write the per-row entries of ``info`` that the rows ``ids`` have into their ``infos``."""
    for key, value in info.items():
        if is_mask_key(key, info):
            continue
        values: Any
        if isinstance(value, dict):
            values = [{} for _ in infos]
            add_entries(values, ids, value, num_envs)
        elif isinstance(value, np.ndarray) and value.shape[:1] == (num_envs,):
            values = value[ids]
        else:
            continue
        has = info[f"_{key}"][ids].tolist() if f"_{key}" in info else [True] * len(infos)
        for row_info, row_value, is_there in zip(infos, values, has, strict=True):
            if is_there:
                row_info[key] = row_value
