"""Converts between nests of actions and the flat vectors that heads and critics work with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import angles, specs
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
        periods: One turn of each number that is an angle, and 0 for the others. A flat action has
            its angles in their recorded range, and units span the arc that was demonstrated.
        goes_round: Whether each number is an angle whose arc is the whole circle.
        has_angles: Whether any number is an angle.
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
        self.periods, self._middles = np.zeros((2, self.width), np.float32)
        self.goes_round, self.has_angles = np.zeros(self.width, bool), False

    def use_angles(self, wrapping: Sequence[angles.Angle], whole_spec: Any) -> None:
        """Takes up those of the angles of `whole_spec` that lie in this codec's arrays."""
        starts = dict(zip(map(id, self._leaves), np.cumsum([0, *self._widths]), strict=False))
        for angle in wrapping:
            if (index := angles.leaf_of(angle, whole_spec)) is None:
                continue
            leaf = tf.nest.flatten(whole_spec)[index]
            if id(leaf) in starts and specs.is_continuous(leaf):
                column = starts[id(leaf)] + angle.element
                self.center[column], self.radius[column] = angle.centre, angle.reach or 1
                self.periods[column], self.goes_round[column] = angle.period, angle.goes_round
                self._middles[column] = angle.start + angle.period / 2
                self.has_angles = True

    @property
    def encoded_width(self) -> int:
        """The width of what `encode` returns."""
        return sum(specs.size(leaf) * (class_count(leaf) or 1) for leaf in self._leaves)

    def clip(self, flat: tf.Tensor) -> tf.Tensor:
        """Clips flat actions as the environment would. Angles wrap into their recorded range."""
        return tf.minimum(tf.maximum(self.nearest(flat, self._middles), self.low), self.high)

    def nearest(self, flat: Any, reference: Any, floor: Any = tf.floor) -> Any:
        """Turns the angles to lie nearest `reference`, so that the two can be compared or mixed."""
        return angles.nearest(flat, reference, self.periods, floor) if self.has_angles else flat

    def unwrapped(self, flat: Any, floor: Any = tf.floor) -> Any:
        """Returns flat actions whose angles have no jump within their demonstrated arc."""
        return self.nearest(flat, self.center, floor)

    def at_bounds(self, flat: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns whether each number may have been clipped from below, and from above."""
        low, high = flat <= self.low, flat >= self.high
        return (
            (low & (self.periods == 0), high & (self.periods == 0))
            if self.has_angles
            else (low, high)
        )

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
        return (self.unwrapped(flat) - self.center) / self.radius

    def from_units(self, units: tf.Tensor) -> tf.Tensor:
        if self.has_angles:
            units = tf.minimum(tf.maximum(units, -self._unit_limits), self._unit_limits)
        return self.clip(self.center + self.radius * units)

    def from_units_numpy(self, units: np.ndarray) -> np.ndarray:
        if not self.has_angles:
            return np.minimum(np.maximum(self.center + self.radius * units, self.low), self.high)
        units = units.clip(-self._unit_limits, self._unit_limits)
        return self.clip_numpy(self.center + self.radius * units)

    def clip_numpy(self, flat: np.ndarray) -> np.ndarray:
        flat = self.nearest(flat, self._middles, np.floor)
        return np.minimum(np.maximum(flat, self.low), self.high)

    @property
    def _unit_limits(self) -> np.ndarray:
        """An angle stays on its arc, as another number stays within its bounds."""
        is_on_arc = (self.periods > 0) & ~self.goes_round
        return np.where(is_on_arc, 1, np.finfo(np.float32).max).astype(np.float32)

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
        squares = tf.square(self.nearest(predicted, target) - target)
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
