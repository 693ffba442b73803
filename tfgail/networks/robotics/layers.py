"""Layers whose sizes are known when they are made."""

import math

import tensorflow as tf


def weights(shape: list[int], deviation: float, name: str) -> tf.Variable:
    return tf.Variable(tf.random.normal(shape, stddev=deviation), name=name)


class Dense(tf.Module):
    """Acts on the last axis. With a `gain` of 0 it starts by giving zeros."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.kernel = weights([inputs, outputs], gain / math.sqrt(inputs), "kernel")
        self.bias = tf.Variable(tf.zeros(outputs), name="bias")

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        inputs, outputs = self.kernel.shape
        flat = tf.nn.bias_add(tf.reshape(x, [-1, inputs]) @ self.kernel, self.bias)
        return tf.reshape(flat, [*sizes(x)[:-1], outputs])


class LayerNorm(tf.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = tf.Variable(tf.ones(width), name="gain")

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x -= tf.reduce_mean(x, -1, keepdims=True)
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5) * self.gain


class FiLM(tf.Module):
    """Scales and shifts each channel by the instruction (Perez et al. 2018).

    It starts as the identity, so that pretrained features pass unharmed. Without an instruction,
    that is with a `context_size` of 0, it stays so.
    """

    def __init__(self, context_size: int, channels: int) -> None:
        super().__init__()
        self._dense = Dense(context_size, 2 * channels, gain=0.0) if context_size else None

    def __call__(self, x: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        if self._dense is None:
            return x
        scale, shift = tf.split(self._dense(context)[:, None, None], 2, -1)
        return x * (1 + scale) + shift


class TokenLearner(tf.Module):
    """Sums [N, positions, channels] under a few learned attention maps (Ryoo et al. 2021)."""

    def __init__(self, channels: int, tokens: int) -> None:
        super().__init__()
        self._hidden = Dense(channels, 64)
        self._maps = Dense(64, tokens)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        logits = tf.transpose(self._maps(tf.nn.relu(self._hidden(x))), [0, 2, 1])
        return tf.nn.softmax(logits) @ x


def sizes(x: tf.Tensor) -> list[int | tf.Tensor]:
    """The shape, as plain numbers wherever they are known."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]
