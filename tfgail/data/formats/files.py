"""Tells a single file's format by its first bytes, and hands it to that format's reader."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import h5py

from tfgail.core.errors import UserError
from tfgail.data import pickles
from tfgail.data.formats import (
    arrow,
    hdf5,
    json_files,
    numpy_files,
    objects,
    rlds,
    ros,
    spreadsheet,
    text_table,
    zarr_store,
)
from tfgail.data.request import Request
from tfgail.data.table import Table, to_array

_SIGNATURES = {
    "zip": (b"PK\x03",),
    "npy": (b"\x93NUMPY",),
    "pickle": (b"\x80",),
    "arrow": (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"),
    "hdf5": (b"\x89HDF",),
    "gzip": (b"\x1f\x8b",),
    "bzip2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "ros1": (b"#ROSBAG",),
    "mcap": (b"\x89MCAP",),
    "sqlite": (b"SQLite format",),
    "xz": (b"\xfd7zXZ",),
    "text": (b"\xff\xfe", b"\xfe\xff"),
}
_SAVE_AS_CSV = "a kind of spreadsheet that tfgail does not read. Save it as .xlsx or CSV"
_UNPACK = "an archive, which tfgail does not read. Unpack it, and give the folder"
_UNSUPPORTED = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with 'git lfs pull'",
    b"MATLAB": "a MATLAB file, which tfgail does not read. Save its arrays with writetable as CSV, "
    "or load them with scipy.io.loadmat and save them with numpy.savez",
    b"\xd0\xcf\x11\xe0": _SAVE_AS_CSV,
    b"7z\xbc\xaf": _UNPACK,
    b"Rar!": _UNPACK,
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard, which tfgail does not read. Run unzstd on it",
}
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_TABLE_SUFFIXES = (".csv", ".tsv", ".dat")


def kind_of(path: Path) -> str:
    """Returns the name of a file's container, and refuses one that is known and not read."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        raise UserError("it is empty")
    for signature, description in _UNSUPPORTED.items():
        if start.startswith(signature) and not (
            signature == b"MATLAB" and b"MAT-file" not in start
        ):
            raise UserError(f"it is {description}")
    if start[257:262] == b"ustar":
        raise UserError(f"it is {_UNPACK}")
    kind = next((kind for kind, marks in _SIGNATURES.items() if start.startswith(marks)), None)
    if kind == "zip":
        return _kind_of_zip(path)
    if kind == "sqlite" and path.suffix.lower() != ros.SUFFIXES[kind]:
        raise UserError(
            "it is an SQLite database, which tfgail reads only as a ROS 2 bag's .db3. Export a "
            "table as CSV"
        )
    if kind is None and path.suffix.lower() in (".pkl", ".pickle", ".p") and start[:1] in b"(]}c":
        return "pickle"  # Protocols 0 and 1 have no signature.
    kind = kind or ("hdf5" if h5py.is_hdf5(path) else "binary" if b"\0" in start else "text")
    opening = start.translate(None, b"\xef\xbb\xbf\xff\xfe\0").lstrip()[:1]
    is_json = opening in (b"{", b"[") and path.suffix.lower() not in _TABLE_SUFFIXES
    return "json" if kind == "text" and is_json else kind


def _kind_of_zip(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith((".zarray", "zarr.json")) for name in names):
        return "zarr"
    if any(name.endswith("/data.pkl") for name in names):
        return "torch"
    if (names and all(name.endswith(".npy") for name in names)) or path.suffix.lower() == ".npz":
        return "npz"
    if {"xl/workbook.xml", "[Content_Types].xml"} <= set(names):
        return "xlsx"
    is_sheet = "content.xml" in names or any(name.startswith("xl/") for name in names)
    raise UserError(f"it is {_SAVE_AS_CSV if is_sheet else _UNPACK}")


def read(path: Path, request: Request) -> Iterable[Table]:
    """Returns the tables of one file."""
    path, kind = _decompressed(path, request)
    if kind == "binary":
        if rlds.recognises(path.parent):
            raise UserError(f"it is only a part of a data set; give {path.parent}")
        if "tfrecord" in path.name.lower():
            raise UserError(f"{path.name}.spec, which describes its records, is not beside it")
        raise UserError("its format is unknown; docs/demonstrations.md lists those that are read")
    if kind in _LOADERS:
        request.note("Format", {"torch": "PyTorch", "json": "JSON"}.get(kind, kind))
        return objects.read(_LOADERS[kind](path, request), request)
    if kind in ros.SUFFIXES:
        return ros.read(path, request, kind)
    readers: dict[str, Callable[[Path, Request], Iterable[Table]]] = {
        "xlsx": spreadsheet.read,
        "npz": numpy_files.read_archive,
        "zarr": zarr_store.read,
        "hdf5": hdf5.read,
        "arrow": arrow.read,
        "text": text_table.read,
    }
    return readers[kind](path, request)


def read_array(path: Path, request: Request) -> Any:
    """Returns the one array or list that a file holds, or None if its format has named columns."""
    path, kind = _decompressed(path, request)
    return to_array(_LOADERS[kind](path, request), path.name, request) if kind in _LOADERS else None


def _decompressed(path: Path, request: Request) -> tuple[Path, str]:
    """Returns the file or an uncompressed copy of it, and its kind."""
    kind = kind_of(request.opening(path))
    if kind not in _DECOMPRESSORS:
        return path, kind
    if ("copy", path) not in request.decisions:
        copy = request.decisions["copy", path] = request.scratch_file(path.stem)
        with _DECOMPRESSORS[kind](path) as packed, copy.open("wb") as file:
            while block := packed.read(1 << 24):
                request.spend(len(block), path.name, on_disk=True)
                file.write(block)
        if kind_of(copy) in ("text", "pickle"):  # Their readers take all of a file into memory.
            request.spend(copy.stat().st_size, path.name)
    copy = request.decisions["copy", path]
    kind = kind_of(copy)
    return copy, "binary" if kind in _DECOMPRESSORS else kind


_LOADERS: dict[str, Callable[[Path, Request], Any]] = {
    "pickle": pickles.load_file,
    "torch": pickles.load_torch_archive,
    "npy": numpy_files.read_array,
    "json": json_files.load,
}
