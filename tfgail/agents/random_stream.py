"""Random numbers that a checkpoint continues."""

from typing import Any

import tensorflow as tf

from tfgail.ops import replicas
from tfgail.storage.names import Module


class RandomStream(Module):
    """Stateless random numbers, from a key that starts from TensorFlow's global seed."""

    def __init__(self) -> None:
        super().__init__()
        key = tf.random.uniform([2], maxval=2**30, dtype=tf.int64)
        self._key = tf.Variable(key, trainable=False, name="key", aggregation=replicas.IDENTICAL)

    def stored_parts(self) -> dict[str, Any]:
        return {"key": self._key}

    def seed(self) -> tf.Tensor:
        """Returns the next seed for a `tf.random.stateless_*` function."""
        return tf.identity(self._key.assign_add([0, 1]))

    def uniform(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.seed())

    def indices(self, shape: Any, count: Any) -> tf.Tensor:
        """Draws from range(count), with replacement."""
        return tf.random.stateless_uniform(shape, self.seed(), 0, count, tf.int32)

    def minibatches(self, count: tf.Tensor, size: int, epochs: int) -> tf.Tensor:
        """Returns rows of indices that cover range(count) each epoch; a short row wraps round."""
        width = tf.minimum(size, count)
        positions = tf.range((count + width - 1) // width * width) % count
        orders = [
            tf.random.experimental.stateless_shuffle(tf.range(count), self.seed())
            for _ in range(epochs)
        ]
        return tf.reshape(tf.gather(tf.stack(orders), positions, axis=1), [-1, width])
