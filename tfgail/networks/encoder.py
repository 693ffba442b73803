"""Observations of any structure as one standardised vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.errors import UserError
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.text import bag_of_words

# Standardised inputs are clipped to this many deviations.
CLIP = 10.0
_MOST_ONE_HOT_COLUMNS = 4096
_WORD_COLUMNS = 256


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
    """How one array is encoded: one-hot if it has `classes`, as pixels, words or numbers."""

    width: int
    classes: int = 0
    lowest: int = 0
    image_shape: tuple[int, ...] = ()
    is_text: bool = False

    @property
    def is_number(self) -> bool:
        return not (self.classes or self.image_shape or self.is_text)


class Encoder(tf.Module):
    """Flattens a nest: standardised and clipped numbers, then one-hot categories, then pixels.

    Attributes:
        size: The width of the result.
        image_shapes: The shapes of the images that the result ends with.
    """

    def __init__(
        self, spec: Any, function: Callable[[Any], Any] | None = None, *, text: bool = False
    ) -> None:
        """With `text`, sentences become bags of words; XLA cannot compile that."""
        super().__init__()
        self.preprocessing = Preprocessing(spec, function)
        parts = tf.nest.flatten(self.preprocessing.spec)
        self.has_text = any(map(specs.is_text, parts))
        if self.has_text and not text:
            raise UserError(
                "These observations include text, which only rt1.gin, sequence.gin and bc.gin "
                "read. For the others, set tfgail.train.text_encoder."
            )
        kinds = [_kind(part) for part in parts]
        self._kinds = lambda: kinds  # A module would track the list, and turn it into its own kind.
        self.size = sum(kind.width * max(kind.classes, 1) for kind in kinds)
        self.image_shapes = tuple(kind.image_shape for kind in kinds if kind.image_shape)
        self.normalizer = Normalizer([sum(kind.width for kind in kinds if kind.is_number)])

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

    def fit(self, demonstrations: Demonstrations) -> None:
        """Like `update` on every step, for an encoder without a function, but reads no images."""
        count = demonstrations.num_steps
        numbers = [
            column(demonstrations, "observations", index).reshape(count, -1).astype(np.float32)
            for index, kind in enumerate(self._kinds())
            if kind.is_number
        ]
        if numbers:
            self.normalizer.update(np.hstack(numbers), tf.ones(count))

    def numbers(self, observation: Any) -> tf.Tensor:
        """The columns that the statistics are about, before standardising."""
        return self._split(observation)[0]

    def _split(self, observation: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        numbers, one_hots, pixels = [], [], []
        leaves = tf.nest.flatten(self.preprocessing(observation))
        for leaf, kind in zip(leaves, self._kinds(), strict=True):
            if kind.is_text:
                one_hots.append(bag_of_words(tf.reshape(leaf, [-1]), kind.width))
                continue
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
    if specs.is_text(spec):
        return _Kind(_WORD_COLUMNS, is_text=True)
    width = specs.size(spec)
    if specs.is_image(spec):
        return _Kind(width, image_shape=tuple(spec.shape))
    low, high = (reduce(b) for reduce, b in zip((np.min, np.max), specs.bounds(spec), strict=True))
    is_index = specs.numpy_dtype(spec) in (np.int32, np.int64)
    if is_index and (high - low + 1) * width <= _MOST_ONE_HOT_COLUMNS:
        return _Kind(width, int(high - low + 1), int(low))
    return _Kind(width)
