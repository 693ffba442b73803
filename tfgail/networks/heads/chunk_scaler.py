"""Converts between chunks of actions and the standardised vectors that a flow head generates."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.angles import nearest
from tfgail.networks.action_codec import ActionCodec, continuous_columns
from tfgail.storage.names import Module

# An action is relative to a number of the state that explains this fraction of its variance.
_MIN_EXPLAINED = 0.7
# An angle that goes all the way round and its anchor wrap at different steps, which lowers that.
_MIN_EXPLAINED_ROUND, _REFITS = 0.3, 3
_MIN_SCALE = 1e-3


class ChunkScaler(Module):
    """Makes choices one-hot, subtracts each number's anchor, and standardises what is left.

    An anchor is the number of the state that an action follows, as a position target follows the
    position. Each step of the chunk has its own least-squares line in that anchor. Until `fit`,
    there are no anchors and the bounds lie at -1 and 1.

    Args:
        codec: The action's codec.
        chunk_size: The number of actions in a chunk.

    Attributes:
        width: The count of numbers for one action.
    """

    def __init__(self, codec: ActionCodec, chunk_size: int) -> None:
        super().__init__()
        self._codec, self._chunk_size, self.width = codec, chunk_size, codec.encoded_width
        shape = (chunk_size, self.width)
        self._columns = tf.Variable(tf.zeros(self.width, tf.int64), trainable=False, name="columns")
        self._slope = tf.Variable(tf.zeros(shape), trainable=False, name="slope")
        self._mean = tf.Variable(tf.zeros(shape), trainable=False, name="mean")
        self._scale = tf.Variable(tf.ones(shape), trainable=False, name="scale")

    def stored_parts(self) -> dict[str, Any]:
        return {
            "columns": self._columns,
            "slope": self._slope,
            "mean": self._mean,
            "scale": self._scale,
        }

    @property
    def _turns(self) -> np.ndarray:
        """One turn, in the codec's units, of each angle that goes all the way round, or else 0."""
        turns = np.zeros(self.width, np.float32)
        turns[continuous_columns(self._codec.spec)] = (
            2 * self._codec.goes_round[self._codec.is_continuous]
        )
        return turns

    def fit(self, states: np.ndarray, actions: np.ndarray, steps_left: np.ndarray) -> int:
        """Fits the lines and scales, and returns the count of numbers that have an anchor.

        Args:
            states: The standardised states of successive steps, [N, F]. With F = 0, no action is
                relative.
            actions: Their flat actions.
            steps_left: How many steps follow each one in its episode, [N].
        """
        encoded = self._codec.encode(tf.constant(actions)).numpy().astype(np.float64)
        is_number = continuous_columns(self._codec.spec)
        states = states if states.shape[1] else np.zeros((len(states), 1))
        explained = np.square(_standardized(states).T @ _standardized(encoded) / len(states))
        turns = self._turns
        needed = np.where(turns, _MIN_EXPLAINED_ROUND, _MIN_EXPLAINED)
        columns, is_relative = explained.argmax(0), is_number & (explained.max(0) > needed)
        anchors = states[:, columns] * is_relative
        slope, mean, scale = np.empty((3, self._chunk_size, self.width), np.float32)
        for step in range(self._chunk_size):
            future = encoded[np.arange(len(encoded)) + np.minimum(step, steps_left)]
            for _ in range(_REFITS if turns.any() else 1):
                covariance = np.mean((anchors - anchors.mean(0)) * future, 0)
                slope[step] = covariance / np.maximum(anchors.var(0), 1e-12)
                residual = future - slope[step] * anchors
                future = nearest(future, slope[step] * anchors + residual.mean(0), turns)
            mean[step], scale[step] = residual.mean(0), residual.std(0)
        self._columns.assign(columns)
        self._slope.assign(slope)
        self._mean.assign(mean)
        self._scale.assign(np.where(is_number, np.maximum(scale, _MIN_SCALE), 0.5).astype("f"))
        return int(is_relative.sum())

    def add_anchor_noise(self, deviations: np.ndarray) -> None:
        """Widens the scales for training on states with noise of these standard deviations.

        The noise moves the anchors, and could otherwise dwarf what is left of a precise action.
        """
        noise = self._slope * self.anchors(tf.constant(deviations[None], tf.float32))
        self._scale.assign(tf.sqrt(tf.square(self._scale) + tf.square(noise)))

    def spreads(self, steps: int) -> tf.Tensor:
        """Returns each number's mean deviation in a chunk's first steps, or 0 for a choice.

        That is [codec.width], in the environment's units.
        """
        columns = np.zeros(self._codec.width, np.int32)
        columns[self._codec.is_continuous] = np.flatnonzero(continuous_columns(self._codec.spec))
        scales = tf.gather(tf.reduce_mean(self._scale[:steps], 0), columns)
        return scales * (self._codec.radius * self._codec.is_continuous)

    def anchors(self, states: tf.Tensor) -> tf.Tensor:
        """Returns each number's anchor, [N, width], from standardised states."""
        if not states.shape[1]:
            return tf.zeros([tf.shape(states)[0], self.width])
        return tf.gather(states, self._columns, axis=1)

    def encode(self, chunks: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        """Maps chunks of flat actions to [N, chunk_size x width]."""
        encoded = self._codec.encode(tf.reshape(chunks, [-1, self._codec.width]))
        encoded = tf.reshape(encoded, [-1, self._chunk_size, self.width])
        residual = encoded - self._mean - self._slope * anchors[:, None]
        if self._turns.any():
            residual = nearest(residual, 0.0, self._turns, tf.floor)
        scaled = residual / self._scale
        return tf.reshape(scaled, [-1, self._chunk_size * self.width])

    def decode(self, scaled: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        """Undoes `encode` but for the codec's part, and returns [N x chunk_size, width]."""
        scaled = tf.reshape(scaled, [-1, self._chunk_size, self.width])
        encoded = scaled * self._scale + self._mean + self._slope * anchors[:, None]
        return tf.reshape(encoded, [-1, self.width])


def _standardized(table: np.ndarray) -> np.ndarray:
    return (table - table.mean(0)) / np.maximum(table.std(0), 1e-6)
