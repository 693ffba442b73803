"""A scalar function of encoded inputs, with convolutions where they hold images."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfgail.networks.encoder import Encoder
from tfgail.networks.mlp import ACTIVATIONS, MLP

_FILTERS = (16, 32, 32, 32, 32)
_LARGEST_FINAL_SIDE = 6


class Torso(tf.Module):
    """Maps encoded observations and actions to one number for each row.

    Args:
        encoder: Made the observations' features.
        observations: How many observations it reads.
        action_size: The width of the actions' features; 0 if it reads none.
        make_mlp: Builds the dense part from the width of its input.
    """

    def __init__(
        self, encoder: Encoder, observations: int, action_size: int, make_mlp: Callable[[int], MLP]
    ) -> None:
        super().__init__()
        self._convolutions = [_Convolutions(shape) for shape in encoder.image_shapes]
        self._plain = encoder.size - sum(map(math.prod, encoder.image_shapes))
        width = self._plain + sum(stack.size for stack in self._convolutions)
        self.body = make_mlp(observations * width + action_size)

    def __call__(
        self, observations: Sequence[tf.Tensor], actions: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        parts = []
        for features in observations:
            pixels = [math.prod(stack.shape) for stack in self._convolutions]
            plain, *images = tf.split(features, [self._plain, *pixels], -1)
            activation = ACTIVATIONS[self.body.activation]
            parts += [
                plain,
                *(c(x, activation) for c, x in zip(self._convolutions, images, strict=True)),
            ]
        return self.body(tf.concat([*parts, *actions], -1))[:, 0]


class _Convolutions(tf.Module):
    """3 x 3 convolutions of stride 2, until the picture is small."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)
        height, width, channels = shape
        self._kernels, self._biases = [], []
        for filters in _FILTERS:
            kernel = tf.compat.v1.orthogonal_initializer(math.sqrt(2))([3, 3, channels, filters])
            self._kernels.append(tf.Variable(kernel, name="kernel"))
            self._biases.append(tf.Variable(tf.zeros(filters), name="bias"))
            height, width, channels = math.ceil(height / 2), math.ceil(width / 2), filters
            if max(height, width) <= _LARGEST_FINAL_SIDE:
                break
        self.size = height * width * channels

    def __call__(self, flat: tf.Tensor, activation: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        x = tf.reshape(flat, [-1, *self.shape])
        for kernel, bias in zip(self._kernels, self._biases, strict=True):
            x = activation(tf.nn.conv2d(x, kernel, 2, "SAME") + bias)
        return tf.reshape(x, [-1, self.size])
