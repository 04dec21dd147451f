"""Writing a dataset in Minari's Arrow layout, so that it can be read whenever the writer stops.

Minari's own writer rewrites its index in place, and measures the whole dataset for each episode.
"""

import inspect
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gymvec_compat.arrays.spaces import Space, map_space
from gymvec_compat.errors import UnsupportedError

try:
    import minari
    import pyarrow as pa
    from minari import namespace
    from minari.dataset import minari_storage
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.serialization import serialize_space
    from minari.storage import get_dataset_path
except ImportError as error:
    raise ImportError(
        "RecordEpisodes needs Minari and PyArrow. Run: pip install 'gymvec-compat[record]'",
        name=error.name,
    ) from error

_TOTALS = ("total_episodes", "total_steps", "dataset_size")


class DatasetWriter:
    """An episode counts once the index names it, and the index is replaced in one rename."""

    def __init__(
        self, dataset: Any, observation_space: Space, action_space: Space, metadata: Any
    ) -> None:
        self._spaces = observation_space, action_space
        for space in self._spaces:
            map_space(_check_lossless, space)
        self.folder, dataset_id, own_namespace = _locate(dataset)
        fixed = {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "data_format": "arrow",
            "jpeg_encoding": False,
            "observation_space": serialize_space(observation_space),
            "action_space": serialize_space(action_space),
        }
        # The spaces of images are long, so the part that never changes is encoded once.
        self._index_tail = _encode_metadata(fixed, metadata)[1:]
        self.episodes = self._steps = self._bytes = 0
        self._data, self._is_claimed = self.folder / "data", False
        with self.writing():
            if own_namespace and own_namespace not in namespace.list_local_namespaces():
                namespace.create_namespace(own_namespace)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """The episodes that are added within this join the index together, or not at all."""
        if not self._is_claimed:
            _claim(self.folder)
            self._is_claimed = True
        before = self.episodes, self._steps, self._bytes
        try:
            yield
            self._write_index()
        except OSError as error:
            for episode in range(before[0], self.episodes + 1):
                shutil.rmtree(self._data / str(episode), ignore_errors=True)
            self.episodes, self._steps, self._bytes = before
            if not self.episodes:  # Or the next run would be refused for an empty dataset.
                shutil.rmtree(self._data, ignore_errors=True)
                self._is_claimed = False
            kept = f"Its first {self.episodes} episodes are whole. " if self.episodes else ""
            raise _cannot_write(self.folder, error, kept) from error

    def add(
        self,
        columns: list[NDArray[Any]],
        terminated: bool,
        truncated: bool,
        about: Any,
        infos: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one episode: the leaves of T + 1 observations and actions, then the rewards.

        The last action and reward are padding, as Minari has it.
        """
        steps, leaves = len(columns[-1]) - 1, iter(columns)
        is_last = np.arange(steps + 1) == steps - 1
        table = pa.RecordBatch.from_pydict(
            {
                "observations": _encode(self._spaces[0], leaves),
                "actions": _encode(self._spaces[1], leaves),
                "rewards": next(leaves),
                "terminations": is_last & terminated,
                "truncations": is_last & truncated,
                **({"infos": _encode_infos(infos)} if infos else {}),
            }
        )
        stream = pa.BufferOutputStream()
        with pa.ipc.new_file(stream, table.schema) as writer:
            writer.write_batch(table)
        folder = self._data / str(self.episodes)
        folder.mkdir(exist_ok=True)
        size = (folder / "part-0.arrow").write_bytes(stream.getvalue())
        about = {"id": self.episodes, "total_steps": steps, **about}
        size += (folder / "metadata.json").write_bytes(json.dumps(about).encode())
        totals = self.episodes + 1, self._steps + steps, self._bytes + size
        self.episodes, self._steps, self._bytes = totals

    def _write_index(self) -> None:
        totals = zip(
            _TOTALS, (self.episodes, self._steps, round(self._bytes / 1e6, 1)), strict=True
        )
        draft = self._data / ".metadata.tmp"
        draft.write_text(f"{json.dumps(dict(totals))[:-1]}, {self._index_tail}", encoding="ascii")
        draft.replace(self._data / "metadata.json")


def _encode(space: Any, leaves: Iterator[NDArray[Any]]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))
        arrays = [_encode(part, leaves) for part in parts.values()]
        return pa.StructArray.from_arrays(arrays, names=list(map(str, parts)))
    values = next(leaves)
    if isinstance(space, spaces.Discrete):
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.size // len(values))


def _encode_infos(infos: Mapping[str, Any]) -> Any:
    arrays, fields = [], []
    for key, values in infos.items():
        about = None
        if isinstance(values, Mapping):
            array = _encode_infos(values)
        elif values.ndim == 1:
            array = pa.array(values)
        else:
            array = pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
            about = {"shape": ",".join(map(str, values.shape[1:]))}
        arrays.append(array)
        fields.append(pa.field(key, array.type, metadata=about))
    return pa.StructArray.from_arrays(arrays, fields=fields)


def _check_lossless(space: Any) -> Any:
    if 0 in space.shape:
        raise UnsupportedError(f"Minari cannot store the empty {space}. Filter it out first.")
    is_image = getattr(minari_storage, "is_image_space", lambda _: False)(space)
    if (
        is_image
        and "jpeg_encoding" not in inspect.signature(minari_storage.MinariStorage).parameters
    ):
        raise UnsupportedError(
            f"Minari {minari.__version__} reads images only as JPEG, which is not exact. Install "
            "0.5.4 or newer."
        )
    return space


def _locate(dataset: Any) -> tuple[Path, str, str | None]:
    """The folder, the id, and the namespace to declare."""
    if not isinstance(dataset, str | os.PathLike):
        raise TypeError(f"dataset_id={dataset!r} is not an id or a path. Pass one like 'walk-v0'.")
    if not isinstance(dataset, str) or os.path.isabs(dataset) or dataset.startswith((".", "~")):
        folder = Path(dataset).expanduser().resolve()
        name = re.sub(r"[^-\w]", "_", folder.name) or "episodes"
        return folder, name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0", None
    try:
        own_namespace = parse_dataset_id(dataset)[0]
    except (ValueError, TypeError):
        raise ValueError(
            f"dataset_id={dataset!r} is not a Minari id. Pass (namespace/)name-v(version), such as "
            "'cartpole/ppo-v0', or a pathlib.Path to a folder."
        ) from None
    return Path(get_dataset_path(dataset)).resolve(), dataset, own_namespace


def _claim(folder: Path) -> None:
    """Make the data folder. Of two processes that try at once, one is refused."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        (folder / "data").mkdir()
    except FileExistsError:
        raise FileExistsError(
            f"{folder} exists already, and a dataset is never overwritten. Choose another name or "
            "version, or delete it first."
        ) from None
    except OSError as error:
        raise _cannot_write(folder, error) from error


def _cannot_write(folder: Path, error: OSError, kept: str = "") -> OSError:
    return OSError(
        error.errno,
        f"Cannot write a dataset to {folder}: {error.strerror}. {kept}Free some space there, or "
        "choose another path.",
    )


def _encode_metadata(fixed: dict[str, Any], given: Any) -> str:
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise TypeError(f"metadata={given!r} is not a dict. Pass one like {{'description': ...}}.")
    if taken := [key for key in given if key in fixed or key in _TOTALS]:
        raise ValueError(f"metadata has {taken}, which the recorder writes itself. Leave them out.")
    entries = fixed | dict(given)
    for key in entries.keys() & {"author", "author_email"}:
        entries[key] = [entries[key]] if isinstance(entries[key], str) else list(entries[key])
    try:
        return json.dumps(entries, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"metadata is not JSON ({error}). Use text, numbers and lists.") from None
