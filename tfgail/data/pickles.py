"""Reads a pickle without running anything that it names.

Every name that a file may use maps to a stand-in defined here; any other is refused. NumPy's
own constructors are not handed over either, since they can be made to treat bytes as pointers.
"""

import collections
import io
import math
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.data.request import Request

_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


class Record:
    """Stands in for another program's data class or named tuple, and holds its fields."""

    fields: dict[str, Any] | tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "Record":
        record = super().__new__(cls)
        record.fields = fields
        return record

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields = dict(state)


class _Ignored:
    """Stands in for what is saved beside demonstrations and never read, such as a Gym space."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufOSU]\d+", code):
            raise UserError(f"it holds arrays of the unsupported type {code!r}")
        self.real = np.dtype(code)

    def __setstate__(self, state: tuple) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        real = np.dtype(dtype.real)
        if len(data) != math.prod(shape) * (1 if real.hasobject else real.itemsize):
            raise UserError("an array's data does not match its declared shape")
        super().__setstate__((1, shape, real, fortran, data))


def _empty_array(*_: Any) -> _Array:
    return _Array(0)


def _array_from_buffer(data: bytes, dtype: _Dtype, shape: tuple, order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.real).reshape(shape, order=order).copy().view(_Array)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.real)[0].item()


def _plain_dict(*_: Any) -> dict[Any, Any]:
    return {}


def _plain_list(items: Any = (), *_: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else []


def _first(value: Any, *_: Any) -> Any:
    return value


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


def _torch_storage(data: bytes) -> np.ndarray:
    """Decodes five pickles (magic, version, system, storage, keys), a count, and raw numbers."""
    stream = io.BytesIO(data)
    _, _, system, storage, _ = (_StorageUnpickler(stream).load() for _ in range(5))
    return _storage(data[stream.tell() + 8 :], storage, little_endian=system["little_endian"])


def _storage(data: bytes, description: Any, *, little_endian: bool = True) -> np.ndarray:
    """A storage is described as ("storage", type, key, device, count)."""
    values = np.frombuffer(data, _storage_dtype(description, little_endian), description[4])
    if description[1] == "bfloat16":  # The upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.view(_Array)


def _storage_dtype(description: Any, little_endian: bool = True) -> np.dtype:
    code = "u2" if description[1] == "bfloat16" else description[1]
    if not re.fullmatch(r"\?|[iuf]\d", str(code)):
        raise UserError("it holds tensors of an unsupported type")
    return np.dtype(code).newbyteorder("<" if little_endian else ">")


def _torch_tensor(storage: Any, offset: int, shape: tuple, strides: tuple, *_: Any) -> np.ndarray:
    if storage.dtype.hasobject or math.prod(shape) > storage.size:
        raise UserError("a tensor's data does not match its declared shape")
    size = storage.itemsize
    view = _Array(shape, storage.dtype, storage, offset * size, [s * size for s in strides])
    return view.copy()


_STAND_INS: dict[str, Any] = {
    "_codecs.encode": _latin1,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": _plain_dict,
    "collections.deque": _plain_list,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": _first,
    "torch.BFloat16Storage": "bfloat16",
    "builtins.list": None,  # As a defaultdict's factory
    "__builtin__.list": None,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "torch._utils._rebuild_tensor_v2": _torch_tensor,
    "torch.storage._load_from_bytes": _torch_storage,
    "torch.BoolStorage": "?",
    "torch.ByteStorage": "u1",
    "torch.CharStorage": "i1",
    "torch.ShortStorage": "i2",
    "torch.IntStorage": "i4",
    "torch.LongStorage": "i8",
    "torch.HalfStorage": "f2",
    "torch.FloatStorage": "f4",
    "torch.DoubleStorage": "f8",
    "ilpyt.runners.runner.Experiences": Record,
    "imitation.data.types.Trajectory": Record,
    "imitation.data.types.TrajectoryWithRew": Record,
}
_IGNORED = ("gym.spaces.", "gymnasium.spaces.", "numpy.random.")
# The names that people give to the classes of their own steps and episodes.
_RECORD_NAME = re.compile(
    r"\w*(Transition|Experience|Step|Trajectory|Episode|Rollout|Sample|Demo)s?"
)
_HOW_TO_SAVE = {
    "pandas": "Save the data frame with to_parquet or to_csv",
    "joblib": "Load it with joblib, and save the arrays with numpy.savez",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy._core.", "numpy.core.")  # NumPy 2's spelling
        if path.startswith(_IGNORED):
            return _Ignored
        if path not in _STAND_INS and _RECORD_NAME.fullmatch(name):
            return Record
        if path not in _STAND_INS:
            cure = _HOW_TO_SAVE.get(module.split(".")[0], "Save the arrays with numpy.savez")
            raise UserError(
                f"it is a pickle that names {path!r}, and tfgail runs no code from a file. {cure}"
            )
        return _STAND_INS[path]


class _StorageUnpickler(_Unpickler):
    def persistent_load(self, description: Any) -> Any:
        return description


def load(file: IO[bytes]) -> Any:
    """Returns the pickle's content: containers, numbers, text, arrays and `Record`s."""
    return _Unpickler(file, encoding="latin1").load()


def load_file(path: Path, request: Request) -> Any:
    """Returns a file's pickle, or the list of them if several were appended one after another."""
    items = []
    with path.open("rb") as file:
        while file.peek(1):
            items.append(load(file))
            if len(items) == 1 and isinstance(items[0], int) and items[0] == _TORCH_MAGIC_NUMBER:
                return _load_legacy_torch(file, request)
    return items[0] if len(items) == 1 else items


def _load_with_storages(file: IO[bytes], storage_of: Callable[[Any], np.ndarray]) -> Any:
    storages: dict[str, np.ndarray] = {}

    class Unpickler(_Unpickler):
        def persistent_load(self, description: Any) -> np.ndarray:
            if description[2] not in storages:
                storages[description[2]] = storage_of(description)
            return storages[description[2]]

    return Unpickler(file, encoding="latin1").load()


def load_torch_archive(path: Path, request: Request) -> Any:
    """Returns what `torch.save` wrote: a zip of one pickle, and a file for each storage."""
    with zipfile.ZipFile(path) as archive:
        main = next(name for name in archive.namelist() if name.endswith("/data.pkl"))

        def read(name: str) -> bytes:
            request.spend(archive.getinfo(name).file_size, name)
            return archive.read(name)

        folder = main.removesuffix(".pkl")
        return _load_with_storages(
            io.BytesIO(read(main)), lambda x: _storage(read(f"{folder}/{x[2]}"), x)
        )


def _load_legacy_torch(file: IO[bytes], request: Request) -> Any:
    """Before PyTorch 1.6, the storages follow the pickle, so a first pass finds their types."""
    _, system = load(file), load(file)
    start, described = file.tell(), {}

    def blank(description: Any) -> np.ndarray:
        request.spend_on([description[4]], _storage_dtype(description), "a tensor")
        described[description[2]] = description
        return np.zeros(description[4], _storage_dtype(description))

    _load_with_storages(file, blank)
    storages = {}
    for key in load(file):
        data = file.read(8 + described[key][4] * _storage_dtype(described[key]).itemsize)[8:]
        storages[key] = _storage(data, described[key], little_endian=system["little_endian"])
    file.seek(start)
    return _load_with_storages(file, lambda description: storages[description[2]])
