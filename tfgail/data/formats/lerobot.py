"""LeRobot data sets: version 2, with one episode to a file, and version 3, with many."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError, notice
from tfgail.data import cutting, images
from tfgail.data.columns import Columns
from tfgail.data.formats import arrow
from tfgail.data.request import Request, inside

_FIELD = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


def recognises(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file()


def read(folder: Path, request: Request) -> list[Episode]:
    """By default, observations are all `observation.*`, and the task if there are several."""
    dataset = _Dataset(folder, request)
    episodes = cutting.one_each(dataset.episodes(), request)
    if dataset.left_out:
        notice(
            f"Some videos of {', '.join(dataset.left_out)} are missing, so "
            f"{'that camera is' if len(dataset.left_out) == 1 else 'they are'} left out."
        )
    return episodes


class _Dataset:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder, self._request = folder, request
        self._info = json.loads((folder / "meta" / "info.json").read_bytes())
        self._features = self._info["features"]
        if (folder / "meta" / "episodes").is_dir():
            files = sorted(folder.glob("meta/episodes/*/*.parquet"))
            self._records = [row for file in files for row in self._rows(file)]
            # The text is pandas' index, which has had several names.
            tasks = self._rows(folder / "meta" / "tasks.parquet")
            self._tasks = {row.pop("task_index"): next(iter(row.values())) for row in tasks}
        else:
            self._records = _lines(folder / "meta" / "episodes.jsonl")
            tasks = _lines(folder / "meta" / "tasks.jsonl")
            self._tasks = {row["task_index"]: row["task"] for row in tasks}
        self._videos = self._of_type("video")
        self._chosen = "observations" in request.choices
        self.left_out = [
            key
            for key in ([] if self._chosen else self._videos)
            if not all(self._video_path(record, key).is_file() for record in self._records)
        ]
        self._table = functools.lru_cache(1)(self._read_table)

    def episodes(self) -> Iterator[Columns]:
        for record in self._records:
            path = self._path(self._info["data_path"], record, "data/")
            table, numbers = self._table(path)
            found = np.flatnonzero(numbers == record["episode_index"])
            if len(found) != record["length"]:
                raise UserError(f"{path} has {len(found)} of an episode's {record['length']} steps")
            start, part = int(found[0]), table.slice(found[0], len(found))
            columns = {
                name: load
                for name, load in arrow.columns(part).items()
                if name not in ("index", "episode_index")
            }
            for key in self._videos:
                if key not in self.left_out:
                    columns[key] = functools.partial(self._video, record, key)
            for key in self._of_type("image"):
                read_rows = functools.partial(_pictures, path, key, start)
                columns[key] = functools.partial(
                    images.encoded, len(found), self._shape(key), read_rows, path
                )
            if self._chosen or len(self._tasks) > 1:
                name = "task" if self._chosen else "observation.task"
                columns[name] = functools.partial(self._texts, columns["task_index"])
            yield columns

    def _of_type(self, dtype: str) -> list[str]:
        return [key for key, feature in self._features.items() if feature["dtype"] == dtype]

    def _rows(self, path: Path) -> list[dict[str, Any]]:
        names = arrow.parquet_file(path).schema_arrow.names
        wanted = [name for name in names if not name.startswith("stats/")]
        return arrow.read_table(path, self._request, wanted).to_pylist()

    def _read_table(self, path: Path) -> tuple[Any, np.ndarray]:
        if not path.is_file():
            raise UserError(f"{path} is missing")
        names = set(arrow.parquet_file(path).schema_arrow.names) - set(self._of_type("image"))
        table = arrow.read_table(path, self._request, sorted(names))
        return table, arrow.array_of(table["episode_index"]).ravel()

    def _texts(self, indices: Any) -> np.ndarray:
        return np.array([self._tasks[index] for index in indices().ravel()], object)

    def _shape(self, key: str) -> list[int]:
        shape = self._features[key]["shape"]
        return [*shape[1:], shape[0]] if shape[0] in (1, 3) else shape  # Some list channels first.

    def _path(self, pattern: str, record: dict[str, Any], prefix: str, **fields: Any) -> Path:
        """Fills the pattern by hand, since `str.format` would let it read attributes."""
        index = record["episode_index"]
        fields |= {"episode_index": index, "episode_chunk": index // self._info["chunks_size"]}
        fields |= {name: record.get(prefix + name) for name in ("chunk_index", "file_index")}
        filled = _FIELD.sub(lambda m: str(fields[m[1]]).zfill(int(m[2] or 0)), pattern)
        return inside(self._folder, filled)

    def _video_path(self, record: dict[str, Any], key: str) -> Path:
        return self._path(self._info["video_path"], record, f"videos/{key}/", video_key=key)

    def _video(self, record: dict[str, Any], key: str) -> Any:
        path = self._video_path(record, key)
        if not path.is_file():
            raise UserError(f"the video {path} is missing")
        begin = record.get(f"videos/{key}/from_timestamp", 0.0)
        return images.video(path, (record["length"], *self._shape(key)), self._info["fps"], begin)


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _pictures(path: Path, key: str, offset: int, start: int, stop: int) -> list[bytes]:
    cells = arrow.read_table(path, Request(), [key])[key][offset + start : offset + stop]
    return [cell["bytes"] for cell in cells.to_pylist()]
