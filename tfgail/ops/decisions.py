"""Merges the steps for which one action is held, as in a semi-Markov decision process."""

import tensorflow as tf


def first_frames(decides: tf.Tensor, count: int) -> tf.Tensor:
    """Returns the times, [B, count], of each row's first `count` frames that decide."""
    earlier = tf.cumsum(tf.cast(decides, tf.int32), 1)
    return tf.reduce_sum(tf.cast(earlier[:, None] <= tf.range(count)[:, None], tf.int32), -1)


def merged(
    times: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns each decision's total reward, its overall discount, and the time of its last step.

    A decision lasts until the next of `times`. The final one is given a single step.
    """
    stops = tf.concat([times[:, 1:], times[:, -1:] + 1], 1)
    time = tf.range(tf.shape(reward)[1])
    inside = (times[..., None] <= time) & (time < stops[..., None])
    total = tf.reduce_sum(tf.where(inside, reward[:, None], 0.0), -1)
    return total, tf.reduce_prod(tf.where(inside, discount[:, None], 1.0), -1), stops - 1
