"""A stack of dense layers."""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from tfgail.core.errors import UserError, check_integers


class MLP(tf.Module):
    """Tanh layers and a linear output, initialised orthogonally. Maps [N, in] to [N, out]."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, *, output_gain: float
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence):
            raise UserError(f"Layers must be a list of widths, such as (64, 64), not {hidden!r}.")
        for width in hidden:
            check_integers(1, **{"A layer's width": width})
        shapes = itertools.pairwise([inputs, *hidden, outputs])
        gains = [math.sqrt(2)] * len(hidden) + [output_gain]
        self.kernels = [
            tf.Variable(tf.compat.v1.orthogonal_initializer(gain)(shape), name="kernel")
            for shape, gain in zip(shapes, gains, strict=True)
        ]
        self.biases = [tf.Variable(tf.zeros(k.shape[1]), name="bias") for k in self.kernels]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            x = tf.tanh(x @ kernel + bias)
        return x @ self.kernels[-1] + self.biases[-1]
