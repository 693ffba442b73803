"""Observations of any structure as one standardised vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.normalizer import Normalizer

# Standardised inputs are clipped to this many deviations.
CLIP = 10.0
_MOST_ONE_HOT_COLUMNS = 4096
_SMALLEST_IMAGE_SIDE = 8


class Preprocessing:
    """Merges an observation's leading axes into one, and applies the user's function, if any.

    Attributes:
        spec: Of one result.
    """

    def __init__(self, spec: Any, function: Callable[[Any], Any] | None) -> None:
        if function is not None and not callable(function):
            raise UserError(f"observation_fn must be a function, not {function!r}.")
        self.function = function
        self._given_spec = self.spec = spec
        if function is not None:
            zeros = tf.nest.map_structure(lambda s: tf.zeros([2, *s.shape], s.dtype), spec)
            self.spec = tf.nest.map_structure(
                lambda result: tf.TensorSpec(result.shape[1:], result.dtype), function(zeros)
            )

    def __call__(self, observation: Any) -> Any:
        pairs = zip(tf.nest.flatten(observation), tf.nest.flatten(self._given_spec), strict=True)
        leaves = [tf.cast(tf.reshape(x, [-1, *spec.shape]), spec.dtype) for x, spec in pairs]
        merged = tf.nest.pack_sequence_as(self._given_spec, leaves)
        return merged if self.function is None else self.function(merged)


class _Kind(NamedTuple):
    """How one array is encoded: one-hot if it has `classes`, as pixels, or else as numbers."""

    width: int
    classes: int
    lowest: int
    image_shape: tuple[int, ...]


class Encoder(tf.Module):
    """Flattens a nest: standardised and clipped numbers, then one-hot categories, then pixels.

    Attributes:
        size: The width of the result.
        image_shapes: The shapes of the images that the result ends with.
    """

    def __init__(self, spec: Any, function: Callable[[Any], Any] | None = None) -> None:
        super().__init__()
        self.preprocessing = Preprocessing(spec, function)
        kinds = [_kind(leaf) for leaf in tf.nest.flatten(self.preprocessing.spec)]
        self.size = sum(kind.width * max(kind.classes, 1) for kind in kinds)
        self.image_shapes = tuple(kind.image_shape for kind in kinds if kind.image_shape)
        numbers = sum(kind.width for kind in kinds if not kind.classes and not kind.image_shape)
        self.normalizer = Normalizer([numbers])

    def __call__(self, observation: Any) -> tf.Tensor:
        """Maps a nest with any leading axes to [N, size], where N is their product."""
        numbers, others = self._split(observation)
        standardised = tf.clip_by_value(self.normalizer.normalize(numbers), -CLIP, CLIP)
        return tf.concat([standardised, *others], -1)

    def update(self, observation: Any, weights: tf.Tensor | None = None) -> None:
        """Adds observations, with flat `weights`, to the statistics."""
        numbers, _ = self._split(observation)
        self.normalizer.update(
            numbers, tf.ones(tf.shape(numbers)[:1]) if weights is None else weights
        )

    def numbers(self, observation: Any) -> tf.Tensor:
        """The columns that the statistics are about, before standardising."""
        return self._split(observation)[0]

    def _split(self, observation: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        numbers, one_hots, pixels = [], [], []
        leaves = tf.nest.flatten(self.preprocessing(observation))
        for leaf, kind in zip(
            leaves, map(_kind, tf.nest.flatten(self.preprocessing.spec)), strict=True
        ):
            flat = tf.reshape(leaf, [-1, kind.width])
            if kind.classes:
                one_hot = tf.one_hot(tf.cast(flat, tf.int32) - kind.lowest, kind.classes)
                one_hots.append(tf.reshape(one_hot, [-1, kind.width * kind.classes]))
            elif kind.image_shape:
                full = 255.0 if leaf.dtype == tf.uint8 else 1.0
                pixels.append(tf.cast(flat, tf.float32) * (2 / full) - 1)
            else:
                numbers.append(tf.cast(flat, tf.float32))
        others = one_hots + pixels
        return tf.concat(numbers, -1) if numbers else others[0][:, :0], others


def _kind(spec: Any) -> _Kind:
    """An image is [height, width, channels], of bytes or of floats bounded by 0 and 1."""
    if spec.dtype == tf.string:
        raise UserError("Observations must be numbers; these include text.")
    width, shape, dtype = specs.size(spec), tuple(spec.shape), specs.numpy_dtype(spec)
    low, high = (reduce(b) for reduce, b in zip((np.min, np.max), specs.bounds(spec), strict=True))
    pictorial = len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE_SIDE
    if pictorial and (dtype == np.uint8 or (low, high) == (0, 1)):
        return _Kind(width, 0, 0, shape)
    if dtype in (np.int32, np.int64) and (high - low + 1) * width <= _MOST_ONE_HOT_COLUMNS:
        return _Kind(width, int(high - low + 1), int(low), ())
    return _Kind(width, 0, 0, ())
