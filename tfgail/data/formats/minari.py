"""Minari data sets, in HDF5, Arrow or Parquet storage.

They are read without the `minari` package, which holds every image in memory, and may import and
run the environment that the metadata names.
"""

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfgail.core.errors import UserError
from tfgail.data import images
from tfgail.data.formats import arrow, hdf5
from tfgail.data.request import Request
from tfgail.data.table import Columns, Scope, Table

MAIN_FILE = "main_data.hdf5"
# An episode's attribute that lists what Minari's layout demands and the recording did not have.
PLACEHOLDERS = "tfgail_placeholders"
# The fields of a `Table` that tfgail keeps in the metadata, each after "tfgail_".
DECLARED = ("elements", "units", "rate")


def folder_of_id(name: str) -> Path:
    """Returns where Minari keeps the local data set with this id."""
    root = os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets"
    return Path(root, name)


def data_folder(folder: Path) -> Path | None:
    """Returns the folder that holds a data set's files, or None if `folder` is not a data set."""
    for data in (folder / "data", folder):
        has_tables = (data / "0").is_dir() and (data / "metadata.json").is_file()
        if (has_tables and any(data.glob("0/part-*"))) or (data / MAIN_FILE).is_file():
            return data
    return None


def recognises(folder: Path) -> bool:
    """Returns whether `folder` is a Minari data set."""
    return data_folder(folder) is not None


def read(folder: Path, request: Request) -> Iterator[Table]:
    """Yields a table for each episode."""
    request.note("Format", "Minari")
    data = data_folder(folder)
    assert data is not None
    # Minari 0.4 has no such file, and needs nothing from it: its HDF5 describes itself.
    described = data / "metadata.json"
    metadata = json.loads(described.read_bytes()) if described.is_file() else {}
    spaces: dict[str, Any] = {}
    for field, key in (("observations", "observation_space"), ("actions", "action_space")):
        spaces |= _spaces(json.loads(metadata.get(key, "{}")), field)
    request.dtypes = list(map(np.dtype, metadata.get("tfgail_dtypes", "").split()))
    count = metadata.get("total_episodes")
    if (data / MAIN_FILE).is_file():
        episodes = _from_hdf5(data / MAIN_FILE, count, request)
    else:
        episodes = (_from_arrow(data / str(i), spaces, request) for i in range(count or 0))
    declared = {x: metadata[f"tfgail_{x}"] for x in DECLARED if f"tfgail_{x}" in metadata}
    for index, columns in enumerate(episodes):
        yield Table(columns, Scope.EPISODE, f"episode {index}", axes="time", typed=True, **declared)


def is_stored_as_pictures(space: dict[str, Any]) -> bool:
    """Returns whether Minari stores values of this space as image files."""
    shape = space.get("shape", ())
    return len(shape) in (2, 3) and min(shape[:2]) >= 32 and space["dtype"] == "uint8"


def _shape_of(space: dict[str, Any]) -> tuple[int, ...] | None:
    if space.get("type") == "MultiDiscrete":
        return np.shape(space["nvec"])
    if space.get("type") == "MultiBinary":
        return tuple(np.ravel(space["n"]))
    return space.get("shape")


def _spaces(space: dict[str, Any], name: str) -> dict[str, dict[str, Any]]:
    parts = space.get("subspaces")
    if parts is None:
        return {name: space}
    if isinstance(parts, list):
        parts = {f"_index_{index}": part for index, part in enumerate(parts)}
    return {k: v for key, part in parts.items() for k, v in _spaces(part, f"{name}/{key}").items()}


def _from_hdf5(path: Path, count: int | None, request: Request) -> Iterator[Columns]:
    with h5py.File(request.opening(path), locking=False) as file:
        groups = hdf5.episode_groups(hdf5.arrays_in(file))
        if len(groups) < (count or 0):
            raise UserError(
                f"its metadata lists {count} episodes, and {MAIN_FILE} has {len(groups)}"
            )
        # A recorder that was killed may have begun more than the metadata counts.
        for group, names in list(groups.items())[:count]:
            marked = h5py.h5a.exists(file.id, PLACEHOLDERS.encode(), obj_name=group.encode())
            absent = file[group].attrs[PLACEHOLDERS].split() if marked else ()
            columns: Columns = {}
            for own, name in names.items():
                load = functools.partial(hdf5.array, file, name, request)
                if "final_observation" in absent and own.startswith("observations"):
                    columns[own] = functools.partial(_all_but_last, load)
                elif own not in absent:
                    columns[own] = load
            if h5py.h5a.exists(file.id, b"success", obj_name=group.encode()):
                columns["success"] = functools.partial(np.asarray, file[group].attrs["success"])
            yield columns


def _all_but_last(load: Any) -> Any:
    return load()[:-1]


def _from_arrow(folder: Path, spaces: dict[str, Any], request: Request) -> Columns:
    """Every column has a row for the final observation."""
    files = sorted(folder.glob("part-*"))
    if len(files) != 1:
        raise UserError(f"{folder} should hold one table, and holds {len(files)}")
    path = files[0]
    names = {name.replace("/_index_", "/"): name for name in spaces}

    def decoded(column: Any, stored: str) -> Any:
        space = spaces.get(names.get(stored, ""), {})
        if str(column.type) == "binary":
            read_rows = functools.partial(_pictures, path, stored)
            return images.encoded(len(column), read_rows, path)
        values = arrow.array_of(column, stored)
        if (shape := _shape_of(space)) is not None:
            values = values.reshape(len(values), *shape)
        return values if stored.startswith(("observations", "infos")) else values[:-1]

    return {
        names.get(stored, stored): functools.partial(decoded, column, stored)
        for stored, column in arrow.flat(arrow.read_table(path, request)).items()
    }


def _pictures(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    return arrow.flat(arrow.read_table(path, Request()))[name][start:stop].to_pylist()
