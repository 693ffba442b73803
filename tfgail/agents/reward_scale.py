"""Divides rewards by the running standard deviation of the discounted return."""

import tensorflow as tf

from tfgail.core import ends
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.returns import returns_so_far


class RewardScale(tf.Module):
    """Each row's return carries on from the previous batch, and restarts with its episode."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        self._returns = Normalizer()
        self._carried = tf.Variable([0.0], shape=[None], trainable=False, name="carried_returns")

    def __call__(self, rewards: tf.Tensor) -> tf.Tensor:
        return rewards / self._returns.scale

    def update(self, rewards: tf.Tensor, step_type: tf.Tensor, weights: tf.Tensor) -> None:
        """Takes in a batch; all three are [B] or [B, T]."""
        rows = tf.shape(rewards)[0]
        carried = tf.concat([self._carried, tf.zeros([rows])], 0)[:rows]
        returns = returns_so_far(
            tf.reshape(rewards, [rows, -1]),
            tf.reshape(step_type == ends.FIRST, [rows, -1]),
            self._gamma,
            carried,
        )
        self._carried.assign(returns[:, -1])
        self._returns.update(tf.reshape(returns, [-1]), tf.reshape(weights, [-1]))
