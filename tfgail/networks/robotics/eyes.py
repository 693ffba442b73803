"""From an image and an instruction to a few tokens."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError, chosen
from tfgail.networks.robotics.efficientnet import NAMES, EfficientNet
from tfgail.networks.robotics.layers import Dense, FiLM, LayerNorm, TokenLearner, weights
from tfgail.ops import images

_PATCH = 8
_SMALL_SIDE, _PAPER_SIDE = 96, 300


class _Small(tf.Module):
    """Patches of 8 x 8 pixels, then residual convolutions."""

    stride = _PATCH

    def __init__(self, colours: int, context_size: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.channels = channels
        self._patches = Dense(_PATCH * _PATCH * colours, channels, gain=2.0)
        self._first_film = FiLM(context_size, channels)
        deviation = math.sqrt(2 / (9 * channels))
        self._blocks = [
            (
                weights([3, 3, channels, channels], deviation, "kernel"),
                FiLM(context_size, channels),
                Dense(channels, channels, gain=0.5),
            )
            for _ in range(blocks)
        ]

    def __call__(self, pixels: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        spare = [[0, -side % _PATCH] for side in pixels.shape[1:3]]
        if any(after for _, after in spare):
            pixels = tf.pad(pixels, [[0, 0], *spare, [0, 0]])
        x = self._patches(tf.nn.space_to_depth(pixels, _PATCH) * 2 - 0.5)
        x = tf.nn.relu(self._first_film(x, context))
        for kernel, film, mix in self._blocks:
            x += mix(tf.nn.relu(film(tf.nn.conv2d(x, kernel, 1, "SAME"), context)))
        return x


class Eyes(tf.Module):
    """Maps [N, height, width, colours] in [0, 1] to [N, tokens, width].

    `RoboticsTransformer` describes the settings.
    """

    def __init__(
        self,
        shape: Sequence[int],
        context_size: int,
        *,
        encoder: str,
        image_size: int | None,
        image_weights: str | None,
        channels: int,
        blocks: int,
        tokens: int,
        width: int,
    ) -> None:
        super().__init__()
        encoder = chosen("image_encoder", encoder, ("small", *NAMES))
        self._body: Any
        if encoder == "small":
            if image_weights is not None:
                raise UserError("image_weights are for an EfficientNet; set image_encoder too.")
            side = image_size or min(max(shape[:2]), _SMALL_SIDE)
            self._body = _Small(shape[2], context_size, channels, blocks)
            self._narrow = None
        else:
            side = image_size or _PAPER_SIDE
            self._body = EfficientNet(encoder, shape[2], context_size, image_weights)
            self._narrow, channels = Dense(self._body.channels, width), width
            self._film = FiLM(context_size, width)
        self._size = images.fitted_size(shape[0], shape[1], side)
        positions = math.prod(math.ceil(side / self._body.stride) for side in self._size)
        # Pooling would otherwise forget where things are.
        self._places = weights([positions, channels], 0.5, "places")
        self._mix = Dense(channels, channels, gain=math.sqrt(2))
        self._learner = TokenLearner(channels, tokens)
        self._norm = LayerNorm(channels)
        self._widen = Dense(channels, width)

    def __call__(self, pixels: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        x = self._body(images.resized(pixels, self._size), context)
        if self._narrow is not None:
            x = self._film(self._narrow(x), context)
        x = tf.reshape(x, [-1, *self._places.shape]) + self._places
        return self._widen(self._norm(self._learner(tf.nn.relu(self._mix(x)))))
