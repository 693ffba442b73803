"""NumPy's .npz and .npy, read array by array, and without `pickle.load`."""

import functools
import math
import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.data import images, pickles
from tfgail.data.formats import imitation, objects
from tfgail.data.names import ANNOTATIONS, role_of
from tfgail.data.request import Request
from tfgail.data.table import Columns, Table, table_of

# Larger infos hold images or the like, and are not worth unpickling for a flag.
_MAX_INFO_BYTES = 100_000_000


def read_archive(path: Path, request: Request) -> Iterator[Table]:
    """Yields the table of an .npz file."""
    request.note("Format", "npz")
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
        headers = {name: _member_header(archive, info) for name, info in members.items()}
        wrapped = [
            name for name, (_, _, dtype) in headers.items() if dtype.hasobject or dtype.names
        ]
        is_named = any(item in columns for items in request.choices.values() for item in items)
        is_named = is_named or any(role_of(x) not in (None, *ANNOTATIONS) for x in columns)
        if imitation.is_archive(columns):
            yield imitation.archive_table(columns)
        elif not is_named and columns and all(name.startswith("arr_") for name in columns):
            content = tuple(load() for load in columns.values())
            yield from objects.read(content[0] if len(content) == 1 else content, request)
        elif not is_named and wrapped and len(wrapped) in (1, len(columns)):
            yield from objects.read({name: columns[name]() for name in wrapped}, request)
        else:
            table = Table(columns, shapes={name: header[0] for name, header in headers.items()})
            for name in ("infos", "info"):
                if name in wrapped and members[name].file_size < _MAX_INFO_BYTES:
                    columns |= _outcomes(name, columns[name], request)
            yield _with_objects_opened(table, wrapped, request)


def _outcomes(name: str, load: Any, request: Request) -> Columns:
    """Returns what pickled infos say of success. They may hold classes that are never loaded."""
    try:
        found = table_of({name: load()}, request).columns
    except UserError:
        return {}
    return {key: x for key, x in found.items() if role_of(key.rpartition("/")[2]) == "success"}


def _with_objects_opened(table: Table, wrapped: list[str], request: Request) -> Table:
    """Unpickles the arrays of objects that may be used, since they may hold dicts or episodes."""
    named = {item.split("/")[0].lower() for items in request.choices.values() for item in items}
    columns: Columns = {}
    shapes = dict(table.shapes)
    for name, load in table.columns.items():
        if name in wrapped and (role_of(name.split("/")[0]) or name.lower() in named):
            opened = table_of({name: load()}, request)
            columns |= opened.columns
            shapes |= opened.shapes
        else:
            columns[name] = load
    return Table(columns, shapes=shapes)


def read_array(path: Path, request: Request) -> Any:
    """Returns an .npy file's array, or a list of them if several were saved one after another."""
    arrays = []
    with request.opening(path).open("rb") as file:
        while file.peek(1):
            arrays.append(_array(file, path, 0, path.name, request))
    return arrays[0] if len(arrays) == 1 else arrays


def _member_header(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> tuple[Any, bool, np.dtype]:
    with archive.open(info) as file:
        return _header(file)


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
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)
    except ValueError as error:
        raise UserError(f"it is damaged or cut short ({error})") from None


def _array(
    file: IO[bytes], path: Path | None, start: int, name: str, request: Request, paid: int = 0
) -> Any:
    """If the .npy lies uncompressed at byte `start` of `path`, images are left there."""
    position = file.tell()
    shape, fortran, dtype = _header(file)
    if dtype.hasobject:
        return pickles.load(file)
    start, size = start + file.tell(), math.prod(shape) * dtype.itemsize
    is_whole = path is not None and start + size <= path.stat().st_size
    if path and is_whole and images.may_hold_images(shape, dtype) and not fortran:
        row, place = math.prod(shape[1:]), path.resolve()

        def read(first: int, stop: int) -> np.ndarray:
            offset = start + first * row * dtype.itemsize
            return np.fromfile(place, dtype, (stop - first) * row, offset=offset)

        if not isinstance(file, zipfile.ZipExtFile):  # Seeking in a zip would read the images.
            file.seek(size, os.SEEK_CUR)
        return images.frames(shape, read, path, dtype)
    request.spend(max(size - paid, 0), name)
    file.seek(position)
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise UserError(f"{name!r} is damaged or cut short ({error})") from None
