"""Writing a report or its plot whole or not at all, and knowing beforehand that this can work."""

import itertools
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` names, once it is known that it can be written."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{path!r} is not a path. Pass one such as 'report.json'.")
    target = Path(path).expanduser().resolve()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"{os.fspath(path)!r} is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {target}: there is no folder {target.parent}. Make it, or choose "
            "another path."
        )
    with _draft_of(target) as probe:
        if target.exists():
            if not target.is_file():
                raise OSError(0, "it is not a plain file")
            target.open("ab").close()
        probe.write_bytes(b"\0")  # A full disk still has room for an empty file.
    return target


def place_for(path: str | os.PathLike[str], is_complete: bool) -> Path:
    """``path``, or a free name beside it where an incomplete report would replace a file."""
    path = Path(path).expanduser()
    if is_complete or not (path.is_file() and path.stat().st_size):
        return path
    names = (path.with_suffix(f".incomplete-{n}{path.suffix}") for n in itertools.count(1))
    free = next(name for name in names if not name.exists())
    print(f"{path} is kept. The incomplete report goes to {free}.", file=sys.stderr)
    return free


def write_whole(target: Path, content: bytes) -> None:
    with _draft_of(target) as draft:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """A name beside ``target`` that leaves no file behind. An error names ``target``."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    except OSError as error:
        message = f"Cannot write {target}: {error.strerror or error}. Choose another path."
        raise type(error)(message) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()
