"""Turns a preprocessed observation into the tokens of one frame."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.networks.encoders.observation import ObservationEncoder
from tfgail.networks.layers import Dense
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Features

_TEXT_SIZE = 64


class ObservationTokenizer(ObservationEncoder):
    """Each camera gives its backbone's tokens, and the vector gives one.

    The instruction conditions the cameras. Without cameras, it is a token of its own.

    Args:
        spec: The specs of one row of the features.
        backbone: The backbone of each image, whose size is a multiple of `width`.
        vocabulary: The known words, if the instruction is text.
        width: The width of each token.

    Attributes:
        tokens: The number of tokens in a frame.
    """

    def __init__(
        self, spec: Features, backbone: Part, vocabulary: Sequence[str], width: int
    ) -> None:
        super().__init__(
            spec,
            backbone,
            vocabulary=vocabulary,
            text_size=_TEXT_SIZE,
            embedding_size=None,
            share_backbones=True,
        )
        self._shapes = tuple(str(tuple(image.shape)) for image in spec.images)
        is_token = bool(self.instruction_size and not spec.images)
        self._instruction_token = Dense(self.instruction_size, width) if is_token else None
        size = spec.vector.shape[0]
        self._state = [Dense(size, width, gain=1.4), Dense(width, width)] if size else []
        self.tokens = self.cameras_size // width + bool(size) + is_token
        self.size, self._width = self.tokens * width, width

    def stored_parts(self) -> dict[str, Any]:
        return {
            "text": self.instruction,
            "cameras": dict(zip(self._shapes, self.cameras, strict=True)),
            "instruction": self._instruction_token,
            "state": self._state,
        }

    def __call__(self, features: Features, training: bool = False) -> tf.Tensor:
        """Returns [N, tokens, width]."""
        instruction = self.encode_instruction(features)
        tokens = self.encode_images(features, instruction)
        if self._state:
            tokens.append(self._state[1](tf.nn.relu(self._state[0](features.vector))))
        if self._instruction_token is not None:
            tokens.append(self._instruction_token(instruction))
        return tf.reshape(tf.concat(tokens, -1), [-1, self.tokens, self._width])
