"""The default encoder for images."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.errors import chosen
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.layers import Conv2D
from tfgail.networks.mlp import ACTIVATIONS
from tfgail.networks.preprocessor import Features
from tfgail.ops import images
from tfgail.storage.names import Module

_FILTERS = (16, 32, 32, 32, 32)
_MAX_FINAL_SIDE = 7
_MAX_SIDE = 112


class ConvolutionalEncoder(Encoder):
    """Passes each image through 3 x 3 convolutions of stride 2, and the vector through unchanged.

    Args:
        spec: The specs of one row of the features; see `Encoder`.
        activation: "relu", "tanh", "elu" or "silu".
    """

    def __init__(self, spec: Features, activation: str = "relu") -> None:
        super().__init__(spec)
        activation = chosen("The activation", activation, ACTIVATIONS)
        self._stacks = [_ConvolutionStack(image.shape, activation) for image in spec.images]
        self.size = spec.vector.shape[0] + sum(stack.size for stack in self._stacks)

    def stored_parts(self) -> dict[str, Any]:
        return {"images": self._stacks}

    def __call__(self, features: Features, training: bool = False) -> tf.Tensor:
        encoded = [stack(x) for stack, x in zip(self._stacks, features.images, strict=True)]
        return tf.concat([features.vector, *encoded], -1)


class _ConvolutionStack(Module):
    """Halves an image's sides until they are small, and flattens the result."""

    def __init__(self, shape: Sequence[int], activation: str) -> None:
        super().__init__()
        height, width, channels = shape
        self._resized = height, width = images.fitted_size(
            height, width, min(max(height, width), _MAX_SIDE)
        )
        self._layers = []
        for filters in _FILTERS:
            options = {"kernel_initializer": tf.keras.initializers.Orthogonal(math.sqrt(2))}
            self._layers.append(
                Conv2D(channels, filters, strides=2, activation=ACTIVATIONS[activation], **options)
            )
            height, width, channels = math.ceil(height / 2), math.ceil(width / 2), filters
            if max(height, width) <= _MAX_FINAL_SIDE:
                break
        self.size = height * width * channels

    def stored_parts(self) -> Any:
        return self._layers

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        x = images.resized(2 * pixels - 1, tuple(self._resized))
        for layer in self._layers:
            x = layer(x)
        return tf.reshape(x, [-1, self.size])
