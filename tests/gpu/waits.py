"""Counting how often the host waits for a CUDA device."""

import warnings

import torch


def count_waits(call):
    """As torch reports them. It does not know of every wait."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)
