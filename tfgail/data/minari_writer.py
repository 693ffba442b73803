"""Writes Minari's HDF5 layout, one episode at a time."""

import contextlib
import fcntl
import json
import os
import re
import string
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfgail.core.episode import Episode, Nest, each, has_final, leaves, rows, shapes
from tfgail.core.errors import UserError
from tfgail.data import images
from tfgail.data.formats import minari
from tfgail.data.table import flattened
from tfgail.runtime import files
from tfgail.runtime.interrupts import uninterrupted

_MINARI_VERSION = "0.5.3"
_FORMAT_VERSION = 1
_ID = re.compile(r"([\w-][\w/-]*[\w-]/)?[\w-]+-v\d+")
# More unsaved episodes could overflow HDF5's cache, and a kill would then leave the file unsound.
_MAX_UNSAVED = 100
_SAVE_SECONDS = 1.0


class MinariWriter:
    """Appends episodes to an open data set."""

    def __init__(self, data: Path, file: h5py.File, metadata: dict[str, Any]) -> None:
        self._data, self._file, self._metadata = data, file, metadata
        self._saved_episodes, self._saved_at = self.episodes, time.monotonic()

    @property
    def episodes(self) -> int:
        """The number of episodes in the data set, earlier ones included."""
        return self._metadata["total_episodes"]

    def count_rollout(self) -> int:
        """Counts a played episode, of which only parts may be added, and returns its index."""
        index = self._metadata.get("tfgail_rollouts", self.episodes)
        self._metadata["tfgail_rollouts"] = index + 1
        return index

    def add(self, episode: Episode, *, seed: int | None = None) -> list[str]:
        """Returns what Minari's layout demands and the episode lacks. Placeholders stand for it."""
        steps, absent = len(episode), []
        observations, actions = each(np.asarray, episode.observations), episode.actions
        if not has_final(episode):
            absent.append("final_observation")
            observations = rows(observations, np.minimum(np.arange(steps + 1), steps - 1))
        if not leaves(actions)[0].size:
            absent.append("actions")
            actions = np.zeros((steps, 1), np.float32)
        if episode.rewards is None:
            absent.append("rewards")
        if episode.truncated and not episode.end_is_marked:
            absent.append("truncations")
        self._describe(observations, actions)
        last = np.arange(steps) == steps - 1
        arrays = flattened(observations, "observations") | flattened(actions, "actions")
        arrays["rewards"] = np.zeros(steps) if episode.rewards is None else episode.rewards
        arrays |= {
            "terminations": last & episode.terminated,
            "truncations": last & episode.truncated,
        }

        with uninterrupted():
            name = f"episode_{self.episodes}"
            self._file.pop(name, None)  # Begun by a recorder that was killed
            group = self._file.create_group(name)
            for key, array in arrays.items():
                _store(group, key, array)
            group.attrs.update(id=self.episodes, total_steps=steps)
            if seed is not None:
                group.attrs["seed"] = seed
            if episode.success is not None:
                group.attrs["success"] = episode.success
            if absent:
                group.attrs[minari.PLACEHOLDERS] = " ".join(absent)
            self._metadata["total_episodes"] += 1
            self._metadata["total_steps"] += steps
        return absent

    def save(self, *, only_if_due: bool = False) -> None:
        """Makes the episodes so far safe on disk. Only then does the metadata count them.

        Args:
            only_if_due: Whether to save only about once a second, for episodes that are cheap to
                record again.
        """
        is_recent = time.monotonic() - self._saved_at < _SAVE_SECONDS
        if only_if_due and is_recent and self.episodes - self._saved_episodes < _MAX_UNSAVED:
            return
        with uninterrupted():
            self._file.flush()
            os.fsync(self._file.id.get_vfd_handle())
            self._metadata["dataset_size"] = round(self._file.id.get_filesize() / 1e6, 1)
            files.write_text(self._data / "metadata.json", json.dumps(self._metadata))
        self._saved_episodes, self._saved_at = self.episodes, time.monotonic()

    def _describe(self, observations: Nest, actions: Nest) -> None:
        described = shapes((observations, actions))
        if self._metadata.setdefault("tfgail_shapes", described) != described:
            raise UserError(
                f"{self._data.parent} holds episodes of shape {self._metadata['tfgail_shapes']}, "
                f"and these have {described}. Choose another folder."
            )
        for key, nest in (("observation_space", observations), ("action_space", actions)):
            if key not in self._metadata:
                self._metadata[key] = json.dumps(_space(nest))


@contextlib.contextmanager
def writing(folder: Path, facts: Mapping[str, Any]) -> Iterator[MinariWriter]:
    """Opens a new data set, or one that tfgail wrote with the same `facts` in its metadata."""
    data = folder / "data"
    metadata = {
        "minari_version": _MINARI_VERSION,
        "data_format": "hdf5",
        "total_episodes": 0,
        "total_steps": 0,
        "tfgail_format_version": _FORMAT_VERSION,
        **facts,
    }
    if (data / "metadata.json").is_file():
        metadata = _stored_metadata(data / "metadata.json")
        if metadata.get("tfgail_format_version") != _FORMAT_VERSION:
            raise UserError(f"{folder} was written by another program. Choose another folder.")
        for key, value in facts.items():
            if metadata.get(key) != value:
                raise UserError(
                    f"{folder} has the {key} {metadata.get(key)!r}, not {value!r}. "
                    "Choose another folder."
                )
    elif _holds_files(folder):
        raise UserError(
            f"{folder} exists and is not a Minari data set of tfgail's. Choose another folder."
        )
    elif "dataset_id" not in facts:
        metadata["dataset_id"] = id_of(folder)
    data.mkdir(parents=True, exist_ok=True)
    with (data / minari.MAIN_FILE).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another process is using {folder}.") from None
        if not (data / "metadata.json").is_file():  # It marks the folder as tfgail's.
            files.write_text(data / "metadata.json", json.dumps(metadata))
        mode = "a" if metadata["total_episodes"] else "w"
        with h5py.File(data / minari.MAIN_FILE, mode, locking=False) as file:
            writer = MinariWriter(data, file, metadata)
            try:
                yield writer
            finally:
                writer.save()


def _stored_metadata(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(metadata := json.loads(path.read_bytes()), dict):
            return metadata
    return {}


def _holds_files(folder: Path) -> bool:
    if not folder.is_dir():
        return os.path.lexists(folder)
    # A recorder that was killed at its start leaves these, with nothing in them.
    data, main = folder / "data", folder / "data" / minari.MAIN_FILE
    return not all(
        path.name.startswith(files.DRAFT)
        or (path == data and path.is_dir() and not path.is_symlink())
        or (path == main and not path.lstat().st_size)
        for path in folder.rglob("*")
    )


def id_of(folder: Path) -> str:
    """Returns the id of a new data set. Among Minari's own, it must be the folder's place there."""
    folder, root = folder.resolve(), minari.folder_of_id("").resolve()
    is_local = folder.is_relative_to(root)
    given = folder.relative_to(root).as_posix() if is_local else folder.name
    name = re.sub(r"[^\w/-]", "-", given)
    name = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    if is_local and not _ID.fullmatch(given):
        raise UserError(
            f"Minari could not list its data sets with one named {given!r} among them: a name "
            f"needs a version, and a namespace two letters or more. Use a folder such as "
            f"{root / (name if _ID.fullmatch(name) else Path(name).name)}."
        )
    return name


def discrete(start: int, count: int) -> dict[str, Any]:
    return {"type": "Discrete", "dtype": "int64", "start": int(start), "n": int(count)}


def space_of(space: Any) -> dict[str, Any] | None:
    """Returns Minari's description of a Gymnasium space, if it has bounds worth keeping."""
    if hasattr(space, "n") and not space.shape:
        return discrete(space.start, space.n)
    if hasattr(space, "low"):
        return _box(space.dtype, space.shape, space.low, space.high)
    return None


def _box(dtype: Any, shape: Any, low: Any, high: Any) -> dict[str, Any]:
    bounds = {k: np.broadcast_to(x, shape).tolist() for k, x in (("low", low), ("high", high))}
    return {"type": "Box", "dtype": str(dtype), "shape": list(shape), **bounds}


def _space(nest: Nest) -> dict[str, Any]:
    if isinstance(nest, dict):
        return {"type": "Dict", "subspaces": {key: _space(part) for key, part in nest.items()}}
    if isinstance(nest, tuple):
        return {"type": "Tuple", "subspaces": [_space(part) for part in nest]}
    if nest.dtype == object:
        return {"type": "Text", "min_length": 0, "max_length": 10_000, "charset": string.printable}
    if nest.dtype.kind == "f":
        return _box(nest.dtype, nest.shape[1:], -np.inf, np.inf)
    if nest.dtype == bool:
        return _box("int8", nest.shape[1:], 0, 1)
    limits = np.iinfo(nest.dtype)
    # Minari would take a stack of channels for a picture, which PNG cannot hold.
    dtype = "uint16" if nest.dtype == np.uint8 and not _is_picture(nest) else nest.dtype
    return _box(dtype, nest.shape[1:], limits.min, limits.max)


def _is_picture(array: np.ndarray) -> bool:
    space = {"shape": array.shape[1:], "dtype": str(array.dtype)}
    return minari.is_stored_as_pictures(space) and array.shape[3:] in ((), (3,), (4,))


def _store(group: h5py.Group, key: str, array: np.ndarray) -> None:
    """Pictures are PNG files, which lose nothing, where Minari itself would write JPEG."""
    if array.dtype == object:
        group.create_dataset(key, data=array, dtype=h5py.string_dtype())
    elif _is_picture(array):
        encoded = [np.frombuffer(images.png(image), np.uint8) for image in array]
        padded = np.zeros((len(encoded), max(map(len, encoded))), np.uint8)
        for row, data in zip(padded, encoded, strict=True):
            row[: len(data)] = data
        group.create_dataset(key, data=padded)
    else:
        group.create_dataset(key, data=array)
