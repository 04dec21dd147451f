"""The stock tasks that are known to run on the stand-ins."""

from collections.abc import Collection
from pathlib import Path

#: Written by the sweep. Each line is an id, and then any override that it needs to run.
SERVED_LIST = Path(__file__).with_name("served.txt")


def is_served(task_id: str, overrides: Collection[str]) -> bool:
    lines = map(str.split, SERVED_LIST.read_text(encoding="utf-8").splitlines())
    return any(name == task_id and set(needed) <= set(overrides) for name, *needed in lines)
