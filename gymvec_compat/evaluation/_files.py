"""Writing a file whole or not at all."""

import os
import uuid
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
    try:
        if target.exists():
            if not target.is_file():
                raise OSError(0, "it is not a plain file")
            target.open("ab").close()
        probe = _beside(target)
        probe.touch()
        probe.unlink()
    except OSError as error:
        message = f"Cannot write {target}: {error.strerror}. Choose another path."
        raise type(error)(message) from error
    return target


def write_whole(path: str | os.PathLike[str], text: str) -> None:
    target = check_writable(path)
    temporary = _beside(target)
    try:
        with temporary.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _beside(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}.tmp")
