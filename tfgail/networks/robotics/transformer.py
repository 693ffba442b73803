"""A transformer over frames of tokens, in which no frame sees a later one."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfgail.networks.robotics.layers import Dense, LayerNorm, weights

Dropout = Callable[[tf.Tensor], tf.Tensor]


class Transformer(tf.Module):
    """Maps [B, T, tokens, width] to [B, T, width].

    A frame knows only how far back each other frame lies, and not its own place in the window. So
    padding in front changes nothing, and every frame of a window can be learned from.
    """

    def __init__(
        self, frames: int, tokens: int, width: int, layers: int, heads: int, hidden: int
    ) -> None:
        super().__init__()
        self._kinds = weights([tokens, width], 0.1, "kinds")
        gain = 1 / math.sqrt(2 * layers)
        self._blocks = [_Block(frames, width, heads, hidden, gain) for _ in range(layers)]
        self._norm = LayerNorm(width)

    def __call__(self, tokens: tf.Tensor, visible: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """`visible`, [B, T, T], says which earlier frames each frame may read."""
        _, frames, count, width = tokens.shape
        time = np.repeat(np.arange(frames), count)
        ago = time[:, None] - time
        spread = tf.gather(tf.gather(tf.cast(visible, tf.float32), time, axis=1), time, axis=2)
        allowed = spread * (ago > 0).astype(np.float32) + (ago == 0).astype(np.float32)
        penalty = (allowed[:, None] - 1) * 1e9
        x = dropout(tf.reshape(tokens + self._kinds, [-1, frames * count, width]))
        for block in self._blocks:
            x = block(x, np.maximum(ago, 0), penalty, dropout)
        return self._norm(tf.reduce_mean(tf.reshape(x, [-1, frames, count, width]), 2))


class _Block(tf.Module):
    def __init__(self, frames: int, width: int, heads: int, hidden: int, gain: float) -> None:
        super().__init__()
        self._heads = heads
        self._norms = LayerNorm(width), LayerNorm(width)
        self._split, self._join = Dense(width, 3 * width), Dense(width, width, gain)
        self._up, self._down = Dense(width, hidden, math.sqrt(2)), Dense(hidden, width, gain)
        # Heads start out with different reaches (Press et al. 2022).
        slopes = np.geomspace(4, 0.05, heads)[:, None]
        self._by_age = tf.Variable(-slopes * np.arange(frames), dtype=tf.float32, name="by_age")

    def __call__(
        self, x: tf.Tensor, ago: np.ndarray, penalty: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        _, length, width = x.shape
        size = width // self._heads
        query, key, value = (
            tf.transpose(tf.reshape(part, [-1, length, self._heads, size]), [0, 2, 1, 3])
            for part in tf.split(self._split(self._norms[0](x)), 3, -1)
        )
        logits = tf.matmul(query / math.sqrt(size), key, transpose_b=True)
        ages = np.eye(self._by_age.shape[1], dtype=np.float32)[:, ago.ravel()]
        bias = tf.reshape(self._by_age @ ages, [self._heads, length, length])
        read = tf.nn.softmax(logits + bias + penalty) @ value
        x += dropout(self._join(tf.reshape(tf.transpose(read, [0, 2, 1, 3]), [-1, length, width])))
        return x + dropout(self._down(tf.nn.relu(self._up(self._norms[1](x)))))
