"""Observations of any structure as one standardised vector."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.normalizer import Normalizer

# Standardised inputs are clipped to this many deviations.
CLIP = 10.0
_MOST_ONE_HOT_COLUMNS = 4096


class Encoder(tf.Module):
    """Flattens a nest: numbers are standardised and clipped, small integer ranges are one-hot."""

    def __init__(self, spec: Any) -> None:
        super().__init__()
        leaves = tf.nest.flatten(spec)
        if any(leaf.dtype == tf.string for leaf in leaves):
            raise UserError("Observations must be numbers; these include text.")
        # Tuples of plain numbers, so that checkpoints hold variables only.
        self._widths = tuple(specs.size(leaf) for leaf in leaves)
        self._classes = tuple(_classes(leaf) for leaf in leaves)
        self._lowest = tuple(float(specs.bounds(leaf)[0].min()) for leaf in leaves)
        sizes = list(zip(self._widths, self._classes, strict=True))
        self.size = sum(width * max(classes, 1) for width, classes in sizes)
        self.normalizer = Normalizer([sum(width for width, classes in sizes if not classes)])

    def __call__(self, observation: Any) -> tf.Tensor:
        """Maps a nest with any leading axes to [N, size], where N is their product."""
        numbers, one_hots = self._split(observation)
        standardised = tf.clip_by_value(self.normalizer.normalize(numbers), -CLIP, CLIP)
        return tf.concat([standardised, *one_hots], -1)

    def update(self, observation: Any, weights: tf.Tensor | None = None) -> None:
        """Adds observations, with flat `weights`, to the statistics."""
        numbers, _ = self._split(observation)
        self.normalizer.update(
            numbers, tf.ones(tf.shape(numbers)[:1]) if weights is None else weights
        )

    def _split(self, observation: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        numbers, one_hots = [], []
        for leaf, width, classes, lowest in zip(
            tf.nest.flatten(observation), self._widths, self._classes, self._lowest, strict=True
        ):
            flat = tf.reshape(leaf, [-1, width])
            if classes:
                one_hot = tf.one_hot(tf.cast(flat, tf.int32) - int(lowest), classes)
                one_hots.append(tf.reshape(one_hot, [-1, width * classes]))
            else:
                numbers.append(tf.cast(flat, tf.float32))
        return tf.concat(numbers, -1) if numbers else one_hots[0][:, :0], one_hots


def _classes(spec: Any) -> int:
    """How many categories each element of an observation has; 0 if it is a quantity."""
    low, high = specs.bounds(spec)
    count = high.max() - low.min() + 1
    categorical = specs.numpy_dtype(spec) in (np.int32, np.int64)
    return int(count) if categorical and count * specs.size(spec) <= _MOST_ONE_HOT_COLUMNS else 0
