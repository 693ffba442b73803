"""Continuous actions as bins of equal width (Brohan et al. 2022)."""

from typing import Any

import tensorflow as tf


def to_bins(values: tf.Tensor, low: Any, high: Any, count: int) -> tf.Tensor:
    """Returns the index of each value's bin; values outside the bounds fall into the outermost."""
    fraction = tf.math.divide_no_nan(values - low, high - low)
    return tf.cast(tf.clip_by_value(tf.floor(fraction * count), 0, count - 1), tf.int32)


def centers(bins: tf.Tensor, low: Any, high: Any, count: int) -> tf.Tensor:
    return low + (tf.cast(bins, tf.float32) + 0.5) * ((high - low) / count)


def logistic_log_mass(bins: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor, count: int) -> tf.Tensor:
    """Returns the log of a logistic distribution's mass in each of `count` bins that cover [-1, 1].

    The outermost bins take the tails (Salimans et al. 2017). It uses
    sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel to 0.
    TensorFlow Probability's `QuantizedDistribution` takes twice as long.
    """
    width = 2 / count / scale
    lower = (2 * tf.cast(bins, tf.float32) / count - 1 - mean) / scale
    lowest, highest = bins == 0, bins == count - 1
    return (
        tf.where(highest, 0.0, -tf.nn.softplus(-lower - width))
        + tf.where(lowest, 0.0, -tf.nn.softplus(lower))
        + tf.where(lowest | highest, 0.0, tf.math.log(1 - tf.exp(-width)))
    )
