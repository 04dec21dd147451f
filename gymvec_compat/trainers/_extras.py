"""The error for a trainer that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Within this, a failed import names the extra that installs a version that works."""
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"This trainer cannot be imported ({error}). Install it with: "
            f"pip install 'gymvec-compat[{extra}]'",
            name=error.name,
        ) from error
