"""The flat vector that the alarm reads from an observation, in NumPy and in TensorFlow."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.angles import Angle, leaf_of
from tfgail.core.frames import Frames

# A larger vector or grid, such as a laser scan or an image, is read as the means of a few cells.
_MAX_VECTOR, _MAX_GRID = 512, 256
_VECTOR_CELLS, _GRID_SIDE, _MAX_CHANNELS = 64, 6, 4
# A cell's mean is taken over this many points on each side, so its cost ignores the resolution.
_POINTS = 4
_BLOCK_BYTES = 32_000_000


class _CellMeans:
    """Pools one array, as a camera of the frame cache, which does so while it decodes the array."""

    dtype, is_reduced = np.float32, True

    def __init__(self, cells: np.ndarray) -> None:
        self._cells, self.shape = cells, (len(cells),)
        self.key = f"cell means {hashlib.sha256(cells.tobytes()).hexdigest()}"

    def reduce(self, frames: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(frames, [tf.shape(frames)[0], -1])
        return tf.reduce_mean(tf.cast(tf.gather(rows, self._cells, axis=1), tf.float32), 2)


class Readings:
    """Joins the numbers of a nest of arrays. Text is left out, and large arrays are pooled.

    Args:
        spec: The nest's specs.
        angles: The numbers of the nest that wrap around.

    Attributes:
        size: The length of the vector.
        array_of: For each number of the vector, the index of the array that it comes from.
        is_pooled: For each number, whether it is the mean of a cell.
        wraps: For each number, whether it is one of the `angles`.
        sensors: A column for each array, and for each number that is not pooled, which is true at
            its numbers. These are the parts that can fail alone.
        summaries: What the frame cache should keep of each pooled array, by its index.
    """

    def __init__(self, spec: Any, angles: Iterable[Angle] = ()) -> None:
        leaves = tf.nest.flatten(spec)
        self._sizes = [math.prod(leaf.shape) for leaf in leaves]
        self._cells = {
            index: _cells(tuple(leaf.shape))
            for index, leaf in enumerate(leaves)
            if self._sizes[index] and not specs.is_text(leaf)
        }
        self.summaries = {i: _CellMeans(x) for i, x in self._cells.items() if x is not None}
        widths = [self._sizes[i] if x is None else len(x) for i, x in self._cells.items()]
        self.size = sum(widths)
        self.array_of = np.repeat(np.array(list(self._cells), int), widths)
        self.is_pooled = np.array([self._cells[i] is not None for i in self.array_of], bool)
        arrays = self.array_of[:, None] == np.array(list(self._cells))
        self.sensors = np.hstack([arrays, np.eye(self.size, dtype=bool)[:, ~self.is_pooled]])
        self.wraps = np.zeros(self.size, bool)
        for angle in angles:
            columns = np.flatnonzero((self.array_of == leaf_of(angle, spec)) & ~self.is_pooled)
            self.wraps[columns[angle.element : angle.element + 1]] = True

    def of_rows(self, arrays: Sequence[Any], start: int, stop: int) -> np.ndarray:
        """Reads those rows of a flattened nest. Frames on disk are read a block at a time."""
        parts = []
        for index, cells in self._cells.items():
            is_cached = cells is not None and isinstance(arrays[index], Frames)
            if is_cached and (pooled := arrays[index].decoded(self.summaries[index].key)):
                parts.append(np.asarray(pooled[start:stop]))
                continue
            block, found = max(_BLOCK_BYTES // self._sizes[index], 1), []
            for first in range(start, stop, block):
                rows = np.asarray(arrays[index][first : min(first + block, stop)])
                rows = rows.reshape(len(rows), -1)
                found.append(rows if cells is None else rows[:, cells].mean(2, np.float32))
            parts.append(np.concatenate(found, dtype=np.float32))
        return np.hstack(parts)

    def of_batch(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """Reads a flattened nest of batched tensors."""
        parts = []
        for index, cells in self._cells.items():
            # TFLite reshapes and gathers only some types. Bytes are cast last, as there are many.
            rows = tensors[index]
            rows = rows if rows.dtype == tf.uint8 else tf.cast(rows, tf.float32)
            if rows.shape.rank != 2:
                rows = tf.reshape(rows, [-1, self._sizes[index]])
            if cells is None:
                parts.append(tf.cast(rows, tf.float32))
                continue
            parts.append(tf.reduce_mean(tf.cast(tf.gather(rows, cells, axis=1), tf.float32), 2))
        return tf.concat(parts, 1) if len(parts) > 1 else parts[0]


def _cells(shape: tuple[int, ...]) -> np.ndarray | None:
    """Returns the flat indices of each cell's points, or None if the array is read whole.

    The two longest axes are taken for the grid, so an image's layout does not matter.
    """
    long = [side for side in shape if side > 1]
    if math.prod(shape) <= (_MAX_GRID if len(long) > 1 else _MAX_VECTOR):
        return None
    indices = np.arange(math.prod(shape), dtype=np.int32).reshape(long)
    if len(long) == 1:
        return indices[_spread(len(indices), _VECTOR_CELLS * _POINTS**2)].reshape(_VECTOR_CELLS, -1)
    indices = indices.transpose(np.argsort(long, kind="stable"))
    channels = indices.reshape(-1, *indices.shape[-2:])
    wanted = min(len(channels), _MAX_CHANNELS), _GRID_SIDE * _POINTS, _GRID_SIDE * _POINTS
    points = channels[np.ix_(*map(_spread, channels.shape, wanted))]
    points = points.reshape(-1, _GRID_SIDE, _POINTS, _GRID_SIDE, _POINTS)
    return points.swapaxes(2, 3).reshape(-1, _POINTS**2)


def _spread(length: int, count: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) * length / count).astype(int)
