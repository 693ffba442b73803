"""Divides rewards by the running standard deviation of the discounted return."""

from typing import Any

import tensorflow as tf

from tfgail.core import ends
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.returns import returns_so_far
from tfgail.storage.names import Module

# An undiscounted return is taken to sum 1,000 rewards.
_MIN_VARIANCE_DECAY = 1e-3


class RewardScale(Module):
    """Each row's return continues from the previous batch, and restarts with its episode.

    Args:
        gamma: The discount factor of the return.
        updates: If given, the scale is frozen after this many batches.
        sampled: Whether batches are unrelated samples from a replay. Each reward then stands for a
            return, with the variance that a discounted sum of independent rewards would have.
    """

    def __init__(self, gamma: float, updates: int | None, *, sampled: bool) -> None:
        super().__init__()
        self._gamma, self._sampled = gamma, sampled
        self._max_updates = updates
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False, name="updates")
        self._returns = Normalizer()
        self._carried = tf.Variable([0.0], shape=[None], trainable=False, name="carried_returns")
        self._returns_so_far = tf.function(returns_so_far, jit_compile=True, autograph=False)

    def stored_parts(self) -> dict[str, Any]:
        return {"updates": self._updates, "returns": self._returns, "carried": self._carried}

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        return rewards / self._returns.scale

    def update(self, rewards: tf.Tensor, step_type: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds a batch. All three have one shape, with time as the second axis, if any."""
        rewards, step_type, weights = map(_rows_by_time, (rewards, step_type, weights))
        if self._sampled:
            returns = rewards / max(1 - self._gamma**2, _MIN_VARIANCE_DECAY) ** 0.5
        else:
            rows = tf.shape(rewards)[0]
            carried = tf.concat([self._carried, tf.zeros([rows])], 0)[:rows]
            returns = self._returns_so_far(rewards, step_type == ends.FIRST, self._gamma, carried)
            self._carried.assign(returns[:, -1])
        if self._max_updates is not None:
            weights *= tf.cast(self._updates.assign_add(1) <= self._max_updates, tf.float32)
        self._returns.update(tf.reshape(returns, [-1]), tf.reshape(weights, [-1]))


def _rows_by_time(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank < 2:
        return tf.reshape(values, [-1, 1])
    time_last = tf.transpose(values, [0, *range(2, values.shape.rank), 1])
    return tf.reshape(time_last, [-1, tf.shape(values)[1]])
