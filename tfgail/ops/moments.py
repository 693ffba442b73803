"""Weighted means and variances."""

import tensorflow as tf


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The mean of `values` ([N]) under `weights` ([N]); 0 if every weight is."""
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def weighted_moments(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance over the first axis of `values` ([N, ...]) under `weights` ([N])."""
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    shares = tf.reshape(shares, [-1] + [1] * (values.shape.rank - 1))
    mean = tf.reduce_sum(shares * values, 0)
    return mean, tf.reduce_sum(shares * tf.square(values - mean), 0)


def merge_moments(
    mean: tf.Tensor,
    variance: tf.Tensor,
    other_mean: tf.Tensor,
    other_variance: tf.Tensor,
    other_share: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The moments of two pooled samples, of which the other is `other_share` of the whole."""
    shift = other_mean - mean
    within = (1 - other_share) * variance + other_share * other_variance
    return mean + other_share * shift, within + other_share * (1 - other_share) * tf.square(shift)


def scale_of(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """The standard deviation, or 1 for a column that is constant up to float32 rounding."""
    deviation = tf.sqrt(variance)
    return tf.where(deviation > 1e-6 * tf.abs(mean) + 1e-8, deviation, tf.ones_like(deviation))
