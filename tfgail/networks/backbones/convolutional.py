"""The backbone of `BCAgent` and of the discriminator."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.networks.backbones.base import ImageBackbone
from tfgail.networks.layers import Conv2D
from tfgail.networks.mlp import ACTIVATIONS

_FILTERS = (16, 32, 32, 32, 32)
_MAX_FINAL_SIDE = 7
_MAX_SIDE = 112


class ConvolutionalBackbone(ImageBackbone):
    """Halves an image's sides by 3 x 3 convolutions until they are small, and flattens it."""

    def __init__(
        self, shape: Sequence[int], instruction_size: int, activation: str = "relu"
    ) -> None:
        super().__init__(shape, min(max(shape[:2]), _MAX_SIDE))
        (height, width), channels = self.image_size, shape[2]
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

    def __call__(self, pixels: tf.Tensor, instruction: tf.Tensor | None) -> tf.Tensor:
        x = 2 * pixels - 1
        for layer in self._layers:
            x = layer(x)
        return tf.reshape(x, [-1, self.size])
