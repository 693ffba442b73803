"""Reads a pickle without running anything that it names.

Every name that a file may use maps to a stand-in defined here; any other is refused. NumPy's
own constructors are not handed over either, since they can be made to treat bytes as pointers.
"""

import collections
import io
import math
import pickle
import re
from typing import IO, Any

import numpy as np

from tfgail.core.errors import UserError


class Record:
    """Stands in for another package's data class, and holds its attributes."""

    fields: dict[str, Any]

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


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


def _torch_storage(data: bytes) -> np.ndarray:
    """Decodes five pickles (magic, version, system, storage, keys), a count, and raw numbers."""
    stream = io.BytesIO(data)
    _, _, system, storage, _ = (_StorageUnpickler(stream).load() for _ in range(5))
    dtype = np.dtype(storage[1]).newbyteorder("<" if system["little_endian"] else ">")
    return np.frombuffer(data, dtype, count=storage[4], offset=stream.tell() + 8).view(_Array)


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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy._core.", "numpy.core.")  # NumPy 2's spelling
        if path.startswith(_IGNORED):
            return _Ignored
        if path not in _STAND_INS:
            raise UserError(
                f"it is a pickle that names {path!r}, and tfgail runs no code from a file. "
                "Save the demonstrations as plain NumPy arrays"
            )
        return _STAND_INS[path]


class _StorageUnpickler(_Unpickler):
    def persistent_load(self, description: Any) -> Any:
        return description


def load(file: IO[bytes]) -> Any:
    """Returns the pickle's content: containers, numbers, text, arrays and `Record`s."""
    return _Unpickler(file, encoding="latin1").load()
