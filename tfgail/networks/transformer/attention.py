"""Causal self-attention over frames of tokens."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.networks.layers import Dense, LayerNorm, normal_variable
from tfgail.storage.names import Module

Dropout = Callable[[tf.Tensor], tf.Tensor]


class CausalTransformer(Module):
    """Maps [B, T, tokens, width] to [B, T, width], and no frame attends to a later one.

    Positions are relative: a frame knows only the age of each other frame. So padding in front
    changes nothing, and every frame of a window can be learned from.
    """

    def __init__(
        self, frames: int, tokens: int, width: int, layers: int, heads: int, hidden: int
    ) -> None:
        super().__init__()
        self._token_types = normal_variable([tokens, width], 0.1, "token_types")
        gain = 1 / math.sqrt(2 * layers)
        self._blocks = [Block(frames, width, heads, hidden, gain) for _ in range(layers)]
        self._norm = LayerNorm(width)

    def stored_parts(self) -> dict[str, Any]:
        return {"token_types": self._token_types, "blocks": self._blocks, "norm": self._norm}

    def __call__(self, tokens: tf.Tensor, visible: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """`visible`, [B, T, T], says which earlier frames each frame may attend to."""
        _, frames, count, width = tokens.shape
        time = np.repeat(np.arange(frames), count)
        ages = time[:, None] - time
        by_token = tf.gather(tf.gather(tf.cast(visible, tf.float32), time, axis=1), time, axis=2)
        allowed = by_token * (ages > 0).astype(np.float32) + (ages == 0).astype(np.float32)
        mask_bias = (allowed[:, None] - 1) * 1e9
        x = dropout(tf.reshape(tokens + self._token_types, [-1, frames * count, width]))
        for block in self._blocks:
            x = block(x, np.maximum(ages, 0), mask_bias, dropout)
        return self._norm(tf.reduce_mean(tf.reshape(x, [-1, frames, count, width]), 2))


class Block(Module):
    """A pre-norm transformer block, with a learned bias for each head and age."""

    def __init__(self, frames: int, width: int, heads: int, hidden: int, gain: float) -> None:
        super().__init__()
        self._heads = heads
        self._norms = LayerNorm(width), LayerNorm(width)
        self._qkv, self._output = Dense(width, 3 * width), Dense(width, width, gain)
        self._feed_forward = Dense(width, hidden, math.sqrt(2)), Dense(hidden, width, gain)
        # Heads start out with different slopes, as in ALiBi (Press et al. 2022).
        slopes = np.geomspace(4, 0.05, heads)[:, None]
        self._age_bias = tf.Variable(-slopes * np.arange(frames), dtype=tf.float32, name="age_bias")

    def stored_parts(self) -> dict[str, Any]:
        return {
            "norms": self._norms,
            "qkv": self._qkv,
            "output": self._output,
            "feed_forward": self._feed_forward,
            "age_bias": self._age_bias,
        }

    def __call__(
        self, x: tf.Tensor, ages: np.ndarray, mask_bias: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        one_hot = np.eye(self._age_bias.shape[1], dtype=np.float32)[:, ages.ravel()]
        age_bias = tf.reshape(self._age_bias @ one_hot, [self._heads, *ages.shape])
        x += dropout(self.attend(self._norms[0](x), age_bias + mask_bias))
        expand, reduce = self._feed_forward
        return x + dropout(reduce(tf.nn.relu(expand(self._norms[1](x)))))

    def attend(self, x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """Keras' `MultiHeadAttention` takes no bias, and is slower."""
        _, length, width = x.shape
        size = width // self._heads
        query, key, value = (
            tf.transpose(tf.reshape(part, [-1, length, self._heads, size]), [0, 2, 1, 3])
            for part in tf.split(self._qkv(x), 3, -1)
        )
        logits = tf.matmul(query / math.sqrt(size), key, transpose_b=True)
        attended = tf.transpose(tf.nn.softmax(logits + bias) @ value, [0, 2, 1, 3])
        return self._output(tf.reshape(attended, [-1, length, width]))
