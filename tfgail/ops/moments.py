"""Weighted means and variances."""

import tensorflow as tf


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns the mean of `values` ([N]) under `weights` ([N]); 0 if all weights are 0."""
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def weighted_moments(values: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and variance over the first axis of `values`, under `weights` ([N])."""
    fractions = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    fractions = tf.reshape(fractions, [-1] + [1] * (values.shape.rank - 1))
    mean = tf.reduce_sum(fractions * values, 0)
    return mean, tf.reduce_sum(fractions * tf.square(values - mean), 0)


def merge_moments(
    mean: tf.Tensor,
    variance: tf.Tensor,
    other_mean: tf.Tensor,
    other_variance: tf.Tensor,
    other_fraction: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the moments of two pooled samples. The other is `other_fraction` of the whole."""
    shift = other_mean - mean
    within = (1 - other_fraction) * variance + other_fraction * other_variance
    return mean + other_fraction * shift, within + other_fraction * (
        1 - other_fraction
    ) * tf.square(shift)


def scale_of(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Returns the standard deviation, or 1 for a column that is constant up to float32 rounding."""
    stddev = tf.sqrt(variance)
    return tf.where(stddev > 1e-6 * tf.abs(mean) + 1e-8, stddev, tf.ones_like(stddev))
