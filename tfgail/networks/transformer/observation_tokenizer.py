"""Turns a preprocessed observation into the tokens of one frame."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tree

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError
from tfgail.networks.layers import Dense
from tfgail.networks.preprocessor import Features
from tfgail.networks.transformer.image_tokenizer import ImageTokenizer
from tfgail.networks.transformer.text_embedding import TextEmbedding, vocabulary_of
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


def find_instruction(spec: Any, name: str | None) -> int | None:
    """Returns the index of the leaf `name`: by default the text, or else an "embedding"."""
    parts = [("/".join(map(str, path)), part) for path, part in tree.flatten_with_path(spec)]
    names = [path for path, _ in parts]
    if name is not None:
        if name not in names:
            raise UserError(f"The instruction {name!r} is none of the observations {names}.")
        return names.index(name)
    found = [path for path, part in parts if specs.is_text(part)]
    found = found or [path for path in names if "embedding" in path.lower()]
    if len(found) > 1:
        raise UserError(
            f"Each of {found} could be the instruction. Name one with "
            "tfgail.RoboticsTransformer.instruction."
        )
    return names.index(found[0]) if found else None


def find_vocabulary(
    given: Sequence[str] | None, demonstrations: Demonstrations | None, index: int
) -> tuple[str, ...]:
    """Returns the words of `given`, or else of the demonstrations' leaf at `index`."""
    if given is not None:
        return tuple(vocabulary_of(given))
    if demonstrations is None:
        raise UserError("To read text, the network needs demonstrations or a vocabulary.")
    episodes = demonstrations.episodes
    return tuple(vocabulary_of(text for e in episodes for text in leaves(e.observations)[index]))
