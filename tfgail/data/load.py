"""Finds what a path holds, by its content, and hands it to the right reader."""

import glob
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import cutting, pickles
from tfgail.data.columns import Columns, role_of, roles
from tfgail.data.formats import (
    arrow,
    hdf5,
    imitation,
    lerobot,
    minari,
    numpy_files,
    objects,
    rlds,
    text_table,
)
from tfgail.data.request import MAX_GIGABYTES, Choices, Request

_FOLDER_FORMATS = (minari, lerobot, rlds, imitation)
_SUFFIXES = {".npz", ".npy", ".pkl", ".pickle", ".p", ".h5", ".hdf5", ".parquet", ".arrow"}
_SUFFIXES |= {".csv", ".tsv", ".txt", ".dat", ".tfrecord", ".tfrecords"}
_NOT_DATA = ("readme", "licen", "notes", ".", "~$")
_ONE_DATA_SET_DOWN = 4


def load_demonstrations(
    source: Any,
    *,
    columns: Choices | None = None,
    split: str | None = None,
    max_gigabytes: float = MAX_GIGABYTES,
) -> Demonstrations:
    """Reads demonstrations in any format that docs/demonstrations.md lists. No code in them runs.

    Args:
        source: A file, a folder, a pattern, or the id of a local Minari data set. Or else a dict
            of arrays, a list of episodes, `Trajectory`s, a `tf.data.Dataset` or a `reverb.Client`.
        columns: For unusual names, which keys or columns play which role, as in
            `{"observations": "x,v", "actions": "u"}` or `{"observations": "0:2", "actions": 2}`.
        split: Of an RLDS data set (by default "train") or a robomimic file; or Reverb's table.
        max_gigabytes: How much more memory than their size on disk the arrays may take.

    Raises:
        UserError: The data is missing, damaged, too large or in no known format.
    """
    request = Request(columns, split, max_gigabytes)
    is_path = isinstance(source, str | os.PathLike)
    try:
        if is_path:
            return Demonstrations(_read_path(Path(source).expanduser(), request))
        return Demonstrations(_read_object(source, request))
    except UserError as error:
        cause = str(error)
    # A damaged file can make its decoder raise almost anything.
    except Exception as error:
        cause = f"it is damaged or cut short ({type(error).__name__}: {str(error)[:300]})"
        if isinstance(error, OSError) and error.errno and error.filename:
            named = "" if Path(error.filename) == Path(source) else f": {error.filename}"
            cause = f"{error.strerror}{named}"
    where = source if is_path else f"the {type(source).__name__}"
    raise UserError(f"Cannot read demonstrations from {where}: {' '.join(cause.split())}.")


def _read_object(source: Any, request: Request) -> list[Episode]:
    if isinstance(source, Demonstrations):
        return list(source.episodes)
    if "tensorflow" in sys.modules:  # Otherwise it can be none of TensorFlow's types.
        import reverb
        import tensorflow as tf

        from tfgail.data.formats import reverb_table, trajectories

        if isinstance(source, reverb.Client):
            return reverb_table.read(source, request)
        first = source[0] if isinstance(source, list) and source else source
        if isinstance(source, tf.data.Dataset) or trajectories.is_item(first):
            return trajectories.read(source, request)
    request.spend(-np.inf, "")  # It is in memory already.
    return objects.read(source, request)


def _read_path(path: Path, request: Request) -> list[Episode]:
    if path.is_dir():
        return _read_folder(path, request)
    if path.name == minari.MAIN_FILE and minari.recognises(path.parent):
        return minari.read(path.parent, request)
    if not path.exists():
        if matches := [Path(match) for match in glob.glob(str(path), recursive=True)]:
            files = [match for match in matches if match.is_file() and match.suffix != ".spec"]
            return _read_files(files or matches, request)
        if minari.recognises(minari.folder_of_id(str(path))):
            return minari.read(minari.folder_of_id(str(path)), request)
    return _read_files([path], request)


def _read_folder(folder: Path, request: Request) -> list[Episode]:
    if reader := _reader_of(folder):
        return reader(folder, request)
    for parent in list(folder.resolve().parents)[:3]:
        if _reader_of(parent):
            raise UserError(f"it is only a part of a data set; give {parent}")
    if files := _data_files(folder):
        return _read_files(files, request)
    below = [folder]
    for _ in range(_ONE_DATA_SET_DOWN):
        below = [x for parent in below[:100] for x in sorted(parent.iterdir()) if x.is_dir()]
        found = [x for x in below[:100] if _reader_of(x) or _data_files(x)]
        if len(found) == 1:
            return _read_folder(found[0], request)
        if found:
            names = ", ".join(str(x.relative_to(folder)) for x in found[:10])
            raise UserError(f"its data is in folders further down ({names}); give one of them")
    raise UserError("it is a folder with no demonstrations in it")


def _reader_of(folder: Path) -> Callable[[Path, Request], list[Episode]] | None:
    return next((format.read for format in _FOLDER_FORMATS if format.recognises(folder)), None)


def _data_files(folder: Path) -> list[Path]:
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in _SUFFIXES and not path.name.lower().startswith(_NOT_DATA)
    ]
    plain = [path for path in files if path.suffix.lower() != ".txt"]  # Often a note beside them
    return plain or files


def _natural(path: Path) -> list[Any]:
    return [int(x) if x.isdigit() else x.lower() for x in re.split(r"(\d+)", str(path))]


def _read_files(paths: list[Path], request: Request) -> list[Episode]:
    paths = sorted(paths, key=_natural)
    if all(Path(f"{path}.spec").is_file() for path in paths):
        from tfgail.data.formats import trajectories

        for path in paths:
            _kind(path)
        return trajectories.read_records(paths, request)
    if len(paths) == 1:
        return _read_file(paths[0], request, one_of_many=False)
    if any(role_of(path.stem) == "observations" for path in paths) or _names_files(paths, request):
        columns: Columns = {path.stem: _column_in(path, request) for path in paths}
        return cutting.cut(roles(columns, request), request)
    episodes = []
    for path in paths:
        with cutting.blaming(path.name):
            episodes += _read_file(path, request, one_of_many=True)
    return episodes


def _names_files(paths: list[Path], request: Request) -> bool:
    return any(path.stem in request.choices.get("observations", ()) for path in paths)


def _column_in(path: Path, request: Request) -> Callable[[], Any]:
    """For a folder that has one file for each role."""

    def load() -> Any:
        with cutting.blaming(path.name):
            if _kind(path) == "npy":
                return numpy_files.read_array(path, request)
            parts = [part() for part in text_table.columns(path, request).values()]
            return parts[0] if len(parts) == 1 else np.stack(parts, 1)

    return load


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        raise UserError("it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise UserError("it is a Git LFS pointer; fetch the data with 'git lfs pull'")
    signatures = {
        "zip": (b"PK\x03",),
        "npy": (b"\x93NUMPY",),
        "pickle": (b"\x80",),
        "arrow": (b"PAR1", b"ARROW1"),
        "hdf5": (b"\x89HDF",),
        "text": (b"\xff\xfe", b"\xfe\xff"),
    }
    kind = next((kind for kind, marks in signatures.items() if start.startswith(marks)), None)
    return kind or ("hdf5" if h5py.is_hdf5(path) else "binary" if b"\0" in start else "text")


def _read_file(path: Path, request: Request, *, one_of_many: bool) -> list[Episode]:
    if path.is_dir():
        return _read_folder(path, request)
    kind = _kind(request.opening(path))
    if kind == "pickle":
        with path.open("rb") as file:
            return objects.read(pickles.load(file), request, one_of_many=one_of_many)
    if kind == "npy":
        return objects.read(numpy_files.read_array(path, request), request, one_of_many=one_of_many)
    if kind == "binary":
        if rlds.recognises(path.parent):
            raise UserError(f"it is only a part of a data set; give {path.parent}")
        if "tfrecord" in path.name.lower():
            raise UserError(f"{path.name}.spec, which describes its records, is not beside it")
        raise UserError("its format is unknown; docs/demonstrations.md lists those that are read")
    readers = {
        "zip": numpy_files.read_archive,
        "hdf5": hdf5.read,
        "arrow": arrow.read,
        "text": text_table.read,
    }
    return readers[kind](path, request, one_of_many=one_of_many)
