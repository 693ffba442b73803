"""Images that stay on disk until they are asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_SMALLEST_IMAGE_SIDE = 8


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    """Whether one value of this shape and type is a picture: [height, width, channels] bytes."""
    return len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE_SIDE and dtype == np.uint8


class Frames:
    """Stands in for a [T, ...] array of bytes. A slice stays unread; any other index reads.

    Args:
        shape: Of the whole array.
        read: Returns the rows from a start up to a stop.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...], read: Callable[[int, int], np.ndarray]) -> None:
        self.shape = tuple(shape)
        self._read = read

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None) -> np.ndarray:
        return np.asarray(self._read(0, len(self)), dtype).reshape(self.shape)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            wanted = np.arange(len(self))[index]
            start = int(wanted.min())
            return np.asarray(self[start : int(wanted.max()) + 1])[wanted - start]
        kept = range(len(self))[index]

        def read(start: int, stop: int) -> np.ndarray:
            part = kept[start:stop]
            if not part:
                return np.empty((0, *self.shape[1:]), np.uint8)
            return self._read(part[0], part[-1] + 1)[:: part.step]

        return Frames((len(kept), *self.shape[1:]), read)

    def followed_by(self, other: Any) -> "Frames":
        count = len(self)

        def read(start: int, stop: int) -> np.ndarray:
            later = other[max(start - count, 0) : max(stop - count, 0)]
            return np.concatenate([self[start:stop], later])

        return Frames((count + len(other), *self.shape[1:]), read)
