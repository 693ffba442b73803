"""NumPy's .npz and .npy, read array by array, and without `pickle.load`."""

import functools
import math
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.frames import is_image
from tfgail.data import cutting, images, pickles
from tfgail.data.columns import Columns, role_of, roles
from tfgail.data.formats import imitation, objects
from tfgail.data.request import Request


def read_archive(path: Path, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    with zipfile.ZipFile(path) as archive:
        members = {
            info.filename.removesuffix(".npy"): info
            for info in archive.infolist()
            if info.filename.endswith(".npy")
        }
        columns: Columns = {
            name: functools.partial(_member, path, archive, info, request)
            for name, info in members.items()
        }
        if imitation.is_archive(columns):
            return imitation.read_archive(columns, request)
        if list(columns) == ["arr_0"]:
            return objects.read(columns["arr_0"](), request, one_of_many=one_of_many)
        wanted = [name for name in columns if role_of(name)]
        if any(_holds_objects(archive, members[name]) for name in wanted):
            content = {name: _item(columns[name]()) for name in wanted}
            return objects.read(content, request, one_of_many=one_of_many)
        return cutting.cut(roles(columns, request), request, one_of_many=one_of_many)


def read_array(path: Path, request: Request) -> Any:
    with request.opening(path).open("rb") as file:
        return _array(file, path, 0, path.name, request)


def _item(array: Any) -> Any:
    return array if array.ndim else array.item()


def _holds_objects(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bool:
    with archive.open(info) as file:
        return _header(file)[2].hasobject


def _member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo, request: Request) -> Any:
    name = info.filename.removesuffix(".npy")
    if info.compress_type != zipfile.ZIP_STORED:
        request.spend(info.file_size, name)
    with archive.open(info) as file:
        if info.compress_type != zipfile.ZIP_STORED:
            return _array(file, None, 0, name, request, paid=info.file_size)
        with path.open("rb") as raw:  # A zip's local header gives two lengths at byte 26.
            raw.seek(info.header_offset + 26)
            start = info.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
        return _array(file, path, start, name, request)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = np.lib.format.read_magic(file)
    if version == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _array(
    file: IO[bytes], path: Path | None, start: int, name: str, request: Request, paid: int = 0
) -> Any:
    """If the .npy lies uncompressed at byte `start` of `path`, images are left there."""
    shape, fortran, dtype = _header(file)
    if dtype.hasobject:
        return pickles.load(file)
    start, size = start + file.tell(), math.prod(shape) * dtype.itemsize
    if path and is_image(shape[1:], dtype) and not fortran and start + size <= path.stat().st_size:
        row = math.prod(shape[1:])

        def read(first: int, stop: int) -> np.ndarray:
            return np.fromfile(path, np.uint8, (stop - first) * row, offset=start + first * row)

        return images.frames(shape, read, path)
    request.spend(max(size - paid, 0), name)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
