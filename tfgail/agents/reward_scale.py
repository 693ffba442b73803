"""Divides rewards by the running standard deviation of the discounted return."""

import tensorflow as tf

from tfgail.agents.descent import compiled
from tfgail.core import ends
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.returns import returns_so_far


class RewardScale(tf.Module):
    """Each row's return carries on from the previous batch, and restarts with its episode.

    After `updates` batches, if that is given, the scale is frozen.
    """

    def __init__(self, gamma: float, updates: int | None) -> None:
        super().__init__()
        self._gamma = gamma
        self._most_updates = updates
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False, name="updates")
        self._returns = Normalizer()
        self._carried = tf.Variable([0.0], shape=[None], trainable=False, name="carried_returns")
        self._returns_so_far = compiled(returns_so_far)

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        return rewards / self._returns.scale

    def update(self, rewards: tf.Tensor, step_type: tf.Tensor, weights: tf.Tensor) -> None:
        """Takes in a batch. All three have one shape, with time as the second axis, if any."""
        rewards, step_type, weights = map(_rows_by_time, (rewards, step_type, weights))
        rows = tf.shape(rewards)[0]
        carried = tf.concat([self._carried, tf.zeros([rows])], 0)[:rows]
        returns = self._returns_so_far(rewards, step_type == ends.FIRST, self._gamma, carried)
        self._carried.assign(returns[:, -1])
        if self._most_updates is not None:
            weights *= tf.cast(self._updates.assign_add(1) <= self._most_updates, tf.float32)
        self._returns.update(tf.reshape(returns, [-1]), tf.reshape(weights, [-1]))


def _rows_by_time(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank < 2:
        return tf.reshape(values, [-1, 1])
    time_last = tf.transpose(values, [0, *range(2, values.shape.rank), 1])
    return tf.reshape(time_last, [-1, tf.shape(values)[1]])
