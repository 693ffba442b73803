"""RT-1's backbone, which turns an image and an instruction into a few tokens."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError, chosen
from tfgail.networks.backbones.base import ImageBackbone
from tfgail.networks.layers import Conv2D, Dense, LayerNorm, normal_variable
from tfgail.networks.transformer.efficientnet import NAMES, EfficientNet
from tfgail.networks.transformer.layers import FiLM, TokenLearner
from tfgail.ops import images
from tfgail.storage.names import Module

_PATCH = 8
_SMALL_SIDE, _PAPER_SIDE = 96, 300


class _PatchResNet(Module):
    """Embeds patches of 8 x 8 pixels, and applies residual convolutions to them."""

    stride = _PATCH

    def __init__(self, inputs: int, context_size: int, channels: int, blocks: int) -> None:
        super().__init__()
        self._patches = Dense(_PATCH * _PATCH * inputs, channels, gain=2.0)
        self._first_film = FiLM(context_size, channels)
        self._blocks = [
            (
                Conv2D(channels, channels, use_bias=False, kernel_initializer="he_normal"),
                FiLM(context_size, channels),
                Dense(channels, channels, gain=0.5),
            )
            for _ in range(blocks)
        ]

    def stored_parts(self) -> dict[str, Any]:
        return {"patches": self._patches, "first_film": self._first_film, "blocks": self._blocks}

    def __call__(self, pixels: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        padding = [[0, -side % _PATCH] for side in pixels.shape[1:3]]
        if any(after for _, after in padding):
            pixels = tf.pad(pixels, [[0, 0], *padding, [0, 0]])
        x = self._patches(images.patches(pixels, _PATCH) * 2 - 0.5)
        x = tf.nn.relu(self._first_film(x, context))
        for convolution, film, dense in self._blocks:
            x += dense(tf.nn.relu(film(convolution(x), context)))
        return x


class TokenBackbone(ImageBackbone):
    """Gives `tokens` vectors of `width` numbers, side by side.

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
        encoder = chosen("image_encoder", encoder, ("small", *NAMES))
        usual = min(max(shape[:2]), _SMALL_SIDE) if encoder == "small" else _PAPER_SIDE
        super().__init__(shape, image_size or usual)
        self.size = tokens * width
        self._backbone: Any
        self._reduce: Any = None
        self._film: Any = None
        if encoder == "small":
            if image_weights is not None:
                raise UserError("image_weights are for an EfficientNet; set image_encoder too.")
            self._backbone = _PatchResNet(shape[2], context_size, channels, blocks)
        else:
            self._backbone = EfficientNet(encoder, shape[2], context_size, image_weights)
            self._reduce, channels = Dense(self._backbone.channels, width), width
            self._film = FiLM(context_size, width)
        positions = math.prod(math.ceil(side / self._backbone.stride) for side in self.image_size)
        # Pooling would otherwise lose where things are.
        self._positions = normal_variable([positions, channels], 0.5, "positions")
        self._mix = Dense(channels, channels, gain=math.sqrt(2))
        self._token_learner = TokenLearner(channels, tokens)
        self._norm = LayerNorm(channels)
        self._expand = Dense(channels, width)

    def stored_parts(self) -> dict[str, Any]:
        return {
            "backbone": self._backbone,
            "reduce": self._reduce,
            "film": self._film,
            "positions": self._positions,
            "mix": self._mix,
            "token_learner": self._token_learner,
            "norm": self._norm,
            "expand": self._expand,
        }

    def __call__(self, pixels: tf.Tensor, instruction: tf.Tensor | None) -> tf.Tensor:
        x = self._backbone(pixels, instruction)
        if self._reduce is not None:
            x = self._film(self._reduce(x), instruction)
        x = tf.reshape(x, [-1, *self._positions.shape]) + self._positions
        tokens = self._expand(self._norm(self._token_learner(tf.nn.relu(self._mix(x)))))
        return tf.reshape(tokens, [-1, self.size])
