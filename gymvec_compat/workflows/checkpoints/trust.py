"""Stopping where a run names code, or a file that could hold some, until the user names it too."""

import shlex
from collections.abc import Collection, Iterable

from gymvec_compat.errors import UnsupportedError


def require_trust(names: Iterable[str], trusted: Collection[str], where: object) -> None:
    if missing := [name for name in dict.fromkeys(names) if name not in trusted]:
        options = " ".join(f"--trust {shlex.quote(name)}" for name in missing)
        raise UnsupportedError(
            f"{where} names what is neither plain data nor the trainer's or the task's own, and "
            f"loading it could run code. If you trust it, pass {options}"
        )
