"""HDF5 files: flat arrays (D4RL, d3rlpy 1), or a group for each episode (robomimic, d3rlpy 2)."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.core.frames import is_image
from tfgail.data import cutting, images
from tfgail.data.columns import Columns, roles
from tfgail.data.request import Request

_EPISODE = re.compile(r"((?:data/)?[A-Za-z_-]*?(\d+))/(.+)")
_D3RLPY = re.compile(r"(observations|actions|rewards|terminated)_(\d+)(?:_(\d+))?")
# The best that deflate can do. Images that claim more are mostly not there at all.
_MOST_COMPRESSION = 1100


def read(path: Path, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    with h5py.File(request.opening(path), locking=False) as file:
        names = arrays_in(file)
        groups = _d3rlpy_groups(names) if "num_episodes" in names else episode_groups(names)
        if request.split is not None:
            groups = _masked(file, groups, names, request)
        if groups:
            sources = (columns(file, group, request) for group in groups.values())
            return cutting.one_each(sources, request)
        table = roles(columns(file, {name: name for name in names}, request), request)
        return cutting.cut(table, request, one_of_many=one_of_many)


def arrays_in(file: h5py.File) -> list[str]:
    """The names of all that holds nothing further. Nothing is opened, which would be slow."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise UserError(f"{name.decode()!r} is a link to a file outside the data set")
    names = [name.decode() for name, _ in links]
    parents = {name.rpartition("/")[0] for name in names}
    return [name for name in names if name not in parents]


def episode_groups(names: list[str]) -> dict[str, dict[str, str]]:
    """For each numbered group, in order, its arrays' own names and their names in the file."""
    groups: dict[str, dict[str, str]] = {}
    matches = filter(None, map(_EPISODE.fullmatch, names))
    for match in sorted(matches, key=lambda match: int(match[2])):
        groups.setdefault(match[1], {})[match[3]] = match[0]
    return groups


def _d3rlpy_groups(names: list[str]) -> dict[str, dict[str, str]]:
    renamed = {}
    for match in filter(None, map(_D3RLPY.fullmatch, names)):
        part = "" if match[3] is None else f"/_index_{match[3]}"
        renamed[f"episode_{match[2]}/{match[1]}{part}"] = match[0]
    return {
        group: {own: renamed[name] for own, name in members.items()}
        for group, members in episode_groups(list(renamed)).items()
    }


def _masked(
    file: h5py.File, groups: dict[str, Any], names: list[str], request: Request
) -> dict[str, Any]:
    splits = [name.removeprefix("mask/") for name in names if name.startswith("mask/")]
    if request.split not in splits:
        raise UserError(f"it has no split {request.split!r}; it has {splits or 'none'}")
    kept = {f"data/{name.decode()}" for name in array(file, f"mask/{request.split}", request)}
    return {name: group for name, group in groups.items() if name in kept}


def columns(file: h5py.File, names: dict[str, str], request: Request) -> Columns:
    return {own: functools.partial(array, file, name, request) for own, name in names.items()}


def array(
    file: h5py.File, name: str, request: Request, image_shape: Sequence[int] | None = None
) -> Any:
    """With an `image_shape`, rows of bytes are PNG or JPEG files."""
    dataset = h5py.h5o.open(file.id, name.encode())
    if not isinstance(dataset, h5py.h5d.DatasetID):
        raise UserError(f"{name!r} is an empty group")
    layout = dataset.get_create_plist()
    if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
        raise UserError(f"{name!r} keeps its numbers in a file outside the data set")
    shape, dtype = dataset.shape, dataset.dtype
    is_encoded = image_shape is not None and len(shape) <= 2
    if not is_encoded and not is_image(shape[1:], dtype):
        request.spend_on(shape, dtype, name)
        values = np.empty(shape, dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        return values
    if np.prod(shape, dtype=float) > _MOST_COMPRESSION * dataset.get_storage_size():
        request.spend_on(shape, dtype, name)
    path = Path(file.filename).resolve()

    def read_rows(start: int, stop: int) -> np.ndarray:
        return _kept_open(path, path.stat().st_mtime_ns)[name][start:stop]

    if image_shape is not None and is_encoded:
        return images.encoded(shape[0], image_shape, read_rows, path)
    return images.frames(shape, read_rows, path)


@functools.lru_cache(8)
def _kept_open(path: Path, version: int) -> h5py.File:
    """Through a Python file, so that HDF5 lets this process open the same path to append."""
    return h5py.File(path.open("rb", buffering=0))
