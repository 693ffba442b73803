"""Running means and deviations, kept in variables."""

from collections.abc import Sequence

import tensorflow as tf

from tfgail.ops import moments


class Normalizer(tf.Module):
    """Tracks the moments of a stream. Until its first update it changes nothing.

    Args:
        shape: The shape of one sample.
        memory: How much of the past's weight survives each update; 1 forgets nothing.
    """

    def __init__(self, shape: Sequence[int] = (), *, memory: float = 1.0) -> None:
        super().__init__()
        self._memory = memory
        self.count = tf.Variable(0.0, dtype=tf.float64, trainable=False, name="count")
        self.mean = tf.Variable(tf.zeros(shape), trainable=False, name="mean")
        self.variance = tf.Variable(tf.ones(shape), trainable=False, name="variance")

    @property
    def scale(self) -> tf.Tensor:
        return moments.scale_of(self.mean, self.variance)

    def update(self, values: tf.Tensor, weights: tf.Tensor) -> None:
        """Takes in `values` ([N, ...]) with `weights` ([N])."""
        values, weights, old_mean, old_variance = (
            tf.cast(x, tf.float64) for x in (values, weights, self.mean, self.variance)
        )
        added = tf.reduce_sum(weights)
        count = self.count * self._memory + added
        mean, variance = moments.merge_moments(
            old_mean,
            old_variance,
            *moments.weighted_moments(values, weights),
            tf.math.divide_no_nan(added, count),
        )
        self.count.assign(count)
        self.mean.assign(tf.cast(mean, tf.float32))
        self.variance.assign(tf.cast(variance, tf.float32))

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        return (values - self.mean) / self.scale

    def denormalize(self, values: tf.Tensor) -> tf.Tensor:
        return values * self.scale + self.mean
