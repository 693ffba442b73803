"""Turns a preprocessed observation into the tokens of one frame."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfgail.core import specs
from tfgail.networks.layers import Dense
from tfgail.networks.preprocessor import Features
from tfgail.networks.transformer.image_tokenizer import ImageTokenizer
from tfgail.networks.transformer.text_embedding import TextEmbedding
from tfgail.storage.names import Module

_EMBEDDING_SIZE = 64


class ObservationTokenizer(Module):
    """Each camera gives `image_tokens` tokens, and the vector gives one.

    The instruction conditions the cameras. Without cameras, it is a token of its own.

    Args:
        spec: The specs of one row of the features.
        instruction: The index of the observation's leaf that holds the instruction, or None.
        vocabulary: The known words, if the instruction is text.
        make_image_tokenizer: Takes an image's shape and the width of the instruction's vector.
        image_tokens: The number of tokens that each image gives.
        width: The width of each token.

    Attributes:
        tokens: The number of tokens in a frame.
    """

    def __init__(
        self,
        spec: Features,
        instruction: int | None,
        vocabulary: Sequence[str],
        make_image_tokenizer: Callable[[Sequence[int], int], ImageTokenizer],
        *,
        image_tokens: int,
        width: int,
    ) -> None:
        super().__init__()
        self._instruction, self._text, context_size = instruction, None, 0
        if instruction is not None:
            leaf = tf.nest.flatten(spec.observation)[instruction]
            context_size = _EMBEDDING_SIZE if specs.is_text(leaf) else specs.size(leaf)
            self._text = TextEmbedding(vocabulary, context_size) if specs.is_text(leaf) else None
        # Cameras of one shape share their weights.
        shapes = dict.fromkeys(tuple(image.shape) for image in spec.images)
        self._cameras = {str(shape): make_image_tokenizer(shape, context_size) for shape in shapes}
        is_token = bool(context_size and not shapes)
        self._instruction_token = Dense(context_size, width) if is_token else None
        size = spec.vector.shape[0]
        self._state = [Dense(size, width, gain=1.4), Dense(width, width)] if size else []
        self.tokens = len(spec.images) * image_tokens + bool(size) + is_token

    def stored_parts(self) -> dict[str, Any]:
        return {
            "text": self._text,
            "cameras": self._cameras,
            "instruction": self._instruction_token,
            "state": self._state,
        }

    def __call__(self, features: Features) -> tf.Tensor:
        """Returns [N, tokens, width]."""
        context = self._context(features.observation)
        tokens = [self._cameras[str(tuple(x.shape[1:]))](x, context) for x in features.images]
        if self._state:
            tokens.append(self._state[1](tf.nn.relu(self._state[0](features.vector)))[:, None])
        if self._instruction_token is not None:
            tokens.append(self._instruction_token(context)[:, None])
        return tf.concat(tokens, 1)

    def _context(self, observation: Any) -> tf.Tensor | None:
        if self._instruction is None:
            return None
        instruction = tf.nest.flatten(observation)[self._instruction]
        if self._text is not None:
            return self._text(instruction)
        size = instruction.shape[1:].num_elements()
        vector = tf.reshape(tf.cast(instruction, tf.float32), [-1, size])
        return tf.math.l2_normalize(vector, -1) * size**0.5
