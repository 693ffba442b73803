"""Running means and standard deviations, kept in variables."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfgail.ops import moments, replicas
from tfgail.storage.names import Module


class Normalizer(Module):
    """Tracks the moments of a stream. Until its first update it changes nothing.

    Args:
        shape: The shape of one sample.
        decay: The fraction of the past's weight that survives each update; 1 forgets nothing.
    """

    def __init__(self, shape: Sequence[int] = (), *, decay: float = 1.0) -> None:
        super().__init__()
        self._decay = decay
        variable = functools.partial(tf.Variable, trainable=False, aggregation=replicas.IDENTICAL)
        self.count = variable(0.0, dtype=tf.float64, name="count")
        self.mean = variable(tf.zeros(shape), name="mean")
        self.variance = variable(tf.ones(shape), name="variance")

    def stored_parts(self) -> dict[str, tf.Variable]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    @property
    def scale(self) -> tf.Tensor:
        return moments.scale_of(self.mean, self.variance)

    def update(self, values: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds `values` ([N, ...]) with `weights` ([N]) to the statistics."""
        values, weights = tf.cast(values, tf.float64), tf.cast(weights, tf.float64)
        self._merge(tf.reduce_sum(weights), *moments.weighted_moments(values, weights))

    def absorb(self, other: "Normalizer") -> None:
        """Merges the statistics of `other` into these, and resets `other`."""
        self._merge(
            other.count, tf.cast(other.mean, tf.float64), tf.cast(other.variance, tf.float64)
        )
        other.count.assign(0)

    def freeze(self) -> None:
        """Makes the present statistics outweigh anything that follows."""
        self.count.assign(1e30)

    def _merge(self, added: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> None:
        count = self.count * self._decay + added
        mean, variance = moments.merge_moments(
            tf.cast(self.mean, tf.float64),
            tf.cast(self.variance, tf.float64),
            mean,
            variance,
            tf.math.divide_no_nan(added, count),
        )
        self.count.assign(count)
        self.mean.assign(tf.cast(mean, tf.float32))
        self.variance.assign(tf.cast(variance, tf.float32))

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        return (values - self.mean) / self.scale

    def denormalize(self, values: tf.Tensor) -> tf.Tensor:
        return values * self.scale + self.mean
