"""A stack of dense layers."""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from tfgail.core.errors import UserError, check_integers


class MLP(tf.Module):
    """Tanh layers and a linear output, initialised orthogonally. Maps [N, in] to [N, out].

    All parameters live in one flat variable. Clipping and the optimiser are then one operation
    each instead of one for every layer, which nearly halves the time that XLA takes to compile.
    """

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, *, output_gain: float
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence):
            raise UserError(f"Layers must be a list of widths, such as (64, 64), not {hidden!r}.")
        for width in hidden:
            check_integers(1, **{"A layer's width": width})
        self._widths = (inputs, *hidden, outputs)
        gains = [math.sqrt(2)] * len(hidden) + [output_gain]
        parts = []
        for shape, gain in zip(itertools.pairwise(self._widths), gains, strict=True):
            kernel = tf.compat.v1.orthogonal_initializer(gain)(shape)
            parts += [tf.reshape(kernel, [-1]), tf.zeros(shape[1])]
        self.parameters = tf.Variable(tf.concat(parts, 0), name="parameters")

    def layers(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Each layer's kernel and bias."""
        shapes = list(itertools.pairwise(self._widths))
        parts = tf.split(self.parameters, [n for rows, out in shapes for n in (rows * out, out)])
        return [
            (tf.reshape(parts[2 * i], shape), parts[2 * i + 1]) for i, shape in enumerate(shapes)
        ]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        *hidden, (last_kernel, last_bias) = self.layers()
        for kernel, bias in hidden:
            x = tf.tanh(tf.nn.bias_add(x @ kernel, bias))
        return tf.nn.bias_add(x @ last_kernel, last_bias)
