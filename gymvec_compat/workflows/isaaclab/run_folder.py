"""One log folder for all ranks of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from torch.distributed.rendezvous import rendezvous

from gymvec_compat.evaluation.ranks import is_launched

_OPTION = "--run_timestamp"


@contextmanager
def shared_timestamp(argv: list[str]) -> Iterator[list[str]]:
    """The arguments to add under ``torchrun``, or each rank names the folder by its own clock."""
    is_named = any(each.partition("=")[0] == _OPTION for each in argv)
    if is_named or "--distributed" not in argv or not is_launched():
        yield []
        return
    # The trainer starts the process group later. Rank 0 may host this store, so it stays open.
    store, _, _ = next(rendezvous("env://"))
    now = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    first = store.compare_set("gymvec_compat/run_timestamp", "", now)
    yield [f"{_OPTION}={first.decode()}"]
