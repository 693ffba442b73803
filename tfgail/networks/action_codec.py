"""Converts between nests of actions and the flat vectors that heads and critics work with."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError

_MAX_CLASSES = 10_000


class ActionCodec:
    """A flat action is [N, width] floats in the environment's units, in the order of the nest.

    Attributes:
        spec: The action's tensor spec, which may be a nest.
        width: The count of numbers in one action.
        low: The lower bound of each number, which may be infinite.
        high: The upper bound of each number, which may be infinite.
        center: With `radius`, maps [-1, 1] onto the bounds, or is 0 where they are infinite.
        radius: Half of each number's range, or 1 where that is infinite or zero.
        is_continuous: Whether each number is continuous.
    """

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self._leaves = tf.nest.flatten(spec)
        self._widths = [specs.size(leaf) for leaf in self._leaves]
        self.width = sum(self._widths)
        columns = [(*specs.bounds(x), *specs.centre_and_radius(x)) for x in self._leaves]
        self.low, self.high, self.center, self.radius = (
            np.concatenate(column, None, dtype=np.float32) for column in zip(*columns, strict=True)
        )
        self.is_continuous = np.repeat(list(map(specs.is_continuous, self._leaves)), self._widths)

    @property
    def encoded_width(self) -> int:
        """The width of what `encode` returns."""
        return sum(specs.size(leaf) * (class_count(leaf) or 1) for leaf in self._leaves)

    def clip(self, flat: tf.Tensor) -> tf.Tensor:
        """Clips flat actions as the environment would."""
        return tf.minimum(tf.maximum(flat, self.low), self.high)

    def flatten(self, action: Any) -> tf.Tensor:
        """Flattens and clips actions with any outer axes, which become one."""
        pairs = zip(tf.nest.flatten(action), self._widths, strict=True)
        columns = [tf.cast(tf.reshape(x, [-1, width]), tf.float32) for x, width in pairs]
        return self.clip(tf.concat(columns, -1))

    def unflatten(self, flat: tf.Tensor, outer_shape: Any = (-1,)) -> Any:
        """Returns flat actions in the spec's structure, shapes and dtypes."""
        parts = [
            tf.cast(tf.reshape(x, [*outer_shape, *leaf.shape]), leaf.dtype)
            for x, leaf in zip(self.split(flat), self._leaves, strict=True)
        ]
        return tf.nest.pack_sequence_as(self.spec, parts)

    def split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """Splits flat actions into one part for each array of the nest."""
        return [flat] if len(self._widths) == 1 else tf.split(flat, self._widths, -1)

    def to_units(self, flat: tf.Tensor) -> tf.Tensor:
        """Maps flat continuous actions to units in which finite bounds lie at -1 and 1."""
        return (flat - self.center) / self.radius

    def from_units(self, units: tf.Tensor) -> tf.Tensor:
        return self.clip(self.center + self.radius * units)

    def from_units_numpy(self, units: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self.center + self.radius * units, self.low), self.high)

    def encode(self, flat: tf.Tensor) -> tf.Tensor:
        """Returns flat actions as a network's input: one-hot choices, and numbers in units."""
        columns = []
        indices, units = self.split(flat - self.low), self.split(self.to_units(flat))
        for leaf, index, unit in zip(self._leaves, indices, units, strict=True):
            if classes := class_count(leaf):
                one_hot = tf.one_hot(tf.cast(index, tf.int32), classes)
                unit = tf.reshape(one_hot, [-1, specs.size(leaf) * classes])
            columns.append(unit)
        return tf.concat(columns, -1)

    def errors(self, predicted: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns each row's mean squared error, in which a wrong choice counts as 1."""
        squares = tf.square(predicted - target)
        return tf.reduce_mean(tf.where(self.is_continuous, squares, tf.minimum(squares, 1.0)), -1)


def continuous_columns(spec: Any) -> np.ndarray:
    """Returns whether each column of an encoded action is a number, and not part of a choice."""
    parts = tf.nest.flatten(spec)
    widths = [specs.size(leaf) * (class_count(leaf) or 1) for leaf in parts]
    return np.repeat(list(map(specs.is_continuous, parts)), widths)


def class_count(spec: Any) -> int:
    """Returns the most values that an element of a discrete array can take, or 0 for floats."""
    if specs.is_continuous(spec):
        return 0
    low, high = specs.bounds(spec)
    if (high - low).max() >= _MAX_CLASSES:
        raise UserError(f"A discrete action needs bounds with at most {_MAX_CLASSES} values.")
    return int((high - low).max()) + 1
