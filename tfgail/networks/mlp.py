"""A stack of dense layers."""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from tfgail.core.errors import UserError, check_integers, chosen
from tfgail.storage.names import Module

ACTIVATIONS = {"tanh": tf.tanh, "relu": tf.nn.relu, "elu": tf.nn.elu, "silu": tf.nn.silu}
_BATCH_NORM_RATE = 0.01
_BATCH_NORM_EPSILON, _LAYER_NORM_EPSILON = 1e-3, 1e-5


class MLP(Module):
    """Hidden layers and a linear output. Maps [N, inputs] to [N, outputs].

    It does not use Keras' layers, because all parameters live in one flat variable. Clipping and
    the optimiser are then one operation each, so XLA compiles faster.

    Args:
        inputs: The width of the input.
        hidden: The hidden layers' widths.
        outputs: The output's width.
        output_gain: Scales the last layer's initial weights.
        activation: A key of `ACTIVATIONS`.
        orthogonal: Initialises orthogonally, and otherwise as Glorot and Bengio do.
        batch_norm: Standardises each hidden layer's pre-activations before its bias is added.
        layer_norm: Standardises each row's pre-activations, without a learned scale.
        spectral_norm: Scales down any kernel whose greatest singular value exceeds 1.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        *,
        output_gain: float,
        activation: str = "tanh",
        orthogonal: bool = True,
        batch_norm: bool = False,
        layer_norm: bool = False,
        spectral_norm: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence):
            raise UserError(f"Layers must be a list of widths, such as (64, 64), not {hidden!r}.")
        for width in hidden:
            check_integers(1, **{"A layer's width": width})
        self.activation = chosen("The activation", activation, ACTIVATIONS)
        self._layer_norm = layer_norm
        self._widths = (inputs, *hidden, outputs)
        shapes = list(itertools.pairwise(self._widths))
        gains = [math.sqrt(2) if orthogonal else 1.0] * len(hidden) + [output_gain]
        parts = []
        for shape, gain in zip(shapes, gains, strict=True):
            if orthogonal:
                kernel = tf.compat.v1.orthogonal_initializer(gain)(shape)
            else:
                kernel = gain * tf.compat.v1.glorot_uniform_initializer()(shape)
            parts += [tf.reshape(kernel, [-1]), tf.zeros(shape[1])]
        self.parameters = tf.Variable(tf.concat(parts, 0), name="parameters")
        # Each hidden layer's running mean and variance.
        self._moments = [
            tf.Variable([tf.zeros(width), tf.ones(width)], trainable=False, name="moments")
            for width in (hidden if batch_norm else ())
        ]
        # Estimates of each kernel's leading right singular vector.
        self._singular_vectors = [
            tf.Variable(tf.ones([width, 1]) / math.sqrt(width), trainable=False, name="vector")
            for _, width in (shapes if spectral_norm else ())
        ]

    def stored_parts(self) -> dict[str, object]:
        return {
            "parameters": self.parameters,
            "moments": self._moments,
            "singular_vectors": self._singular_vectors,
        }

    def __call__(self, x: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """With `training`, batch normalisation uses this batch's moments, and records them."""
        batch_moments = training and self._moments
        *hidden, (last_kernel, last_bias) = (
            self._stored_layers() if batch_moments else self.layers()
        )
        for index, (kernel, bias) in enumerate(hidden):
            x = x @ kernel
            if batch_moments:
                mean, variance = tf.nn.moments(x, [0])
                running = self._moments[index]
                running.assign_add(_BATCH_NORM_RATE * (tf.stack([mean, variance]) - running))
                x = (x - mean) * tf.math.rsqrt(variance + _BATCH_NORM_EPSILON)
            x = tf.nn.bias_add(x, bias)
            if self._layer_norm:
                mean, variance = tf.nn.moments(x, [1], keepdims=True)
                x = (x - mean) * tf.math.rsqrt(variance + _LAYER_NORM_EPSILON)
            x = ACTIVATIONS[self.activation](x)
        return tf.nn.bias_add(x @ last_kernel, last_bias)

    def layers(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Returns each layer's kernel and bias for inference, with normalisation folded in."""
        layers = self._stored_layers()
        for index, running in enumerate(self._moments):
            (kernel, bias), scale = layers[index], tf.math.rsqrt(running[1] + _BATCH_NORM_EPSILON)
            layers[index] = kernel * scale, bias - running[0] * scale
        for index, vector in enumerate(self._singular_vectors):
            kernel, bias = layers[index]
            squared_norm = tf.reduce_sum(tf.square(kernel @ vector))
            layers[index] = kernel * tf.math.rsqrt(tf.maximum(squared_norm, 1.0)), bias
        return layers

    def power_iteration(self) -> None:
        """Refines the singular vectors by one step, which keeps up with slowly changing kernels."""
        for (kernel, _), vector in zip(self._stored_layers(), self._singular_vectors, strict=False):
            vector.assign(
                tf.math.l2_normalize(tf.matmul(kernel, kernel @ vector, transpose_a=True))
            )

    def _stored_layers(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        shapes = list(itertools.pairwise(self._widths))
        parts = tf.split(self.parameters, [n for rows, out in shapes for n in (rows * out, out)])
        return [
            (tf.reshape(parts[2 * i], shape), parts[2 * i + 1]) for i, shape in enumerate(shapes)
        ]
