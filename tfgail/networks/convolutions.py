"""Shrinks the images among encoded features."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfgail.networks.encoder import Encoder
from tfgail.ops import images

_FILTERS = (16, 32, 32, 32, 32)
_LARGEST_FINAL_SIDE = 7
_LARGEST_SIDE = 112
Activation = Callable[[tf.Tensor], tf.Tensor]


class Convolutions(tf.Module):
    """Maps an encoder's features to [N, size]. What is not an image passes unchanged."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self._stacks = [_Stack(shape) for shape in encoder.image_shapes]
        self._plain = encoder.size - sum(map(math.prod, encoder.image_shapes))
        self.size = self._plain + sum(stack.size for stack in self._stacks)

    def __call__(self, features: tf.Tensor, activation: Activation) -> tf.Tensor:
        if not self._stacks:
            return features
        widths = [self._plain, *(math.prod(stack.shape) for stack in self._stacks)]
        plain, *pixels = tf.split(features, widths, -1)
        shrunk = [stack(x, activation) for stack, x in zip(self._stacks, pixels, strict=True)]
        return tf.concat([plain, *shrunk], -1)


class _Stack(tf.Module):
    """3 x 3 convolutions of stride 2, until the picture is small."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)
        side = min(max(shape[:2]), _LARGEST_SIDE)
        self._resized = images.fitted_size(shape[0], shape[1], side)
        (height, width), channels = self._resized, shape[2]
        self._kernels, self._biases = [], []
        for filters in _FILTERS:
            kernel = tf.compat.v1.orthogonal_initializer(math.sqrt(2))([3, 3, channels, filters])
            self._kernels.append(tf.Variable(kernel, name="kernel"))
            self._biases.append(tf.Variable(tf.zeros(filters), name="bias"))
            height, width, channels = math.ceil(height / 2), math.ceil(width / 2), filters
            if max(height, width) <= _LARGEST_FINAL_SIDE:
                break
        self.size = height * width * channels

    def __call__(self, flat: tf.Tensor, activation: Activation) -> tf.Tensor:
        x = images.resized(tf.reshape(flat, [-1, *self.shape]), tuple(self._resized))
        for kernel, bias in zip(self._kernels, self._biases, strict=True):
            x = activation(tf.nn.conv2d(x, kernel, 2, "SAME") + bias)
        return tf.reshape(x, [-1, self.size])
