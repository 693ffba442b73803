"""From an observation to the tokens of one frame."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tree

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError
from tfgail.networks.encoder import Encoder
from tfgail.networks.robotics.eyes import Eyes
from tfgail.networks.robotics.layers import Dense
from tfgail.networks.robotics.words import Words, vocabulary_of

_WORD_SIZE = 64


class Senses(tf.Module):
    """Each camera gives `image_tokens`, and all other numbers together give one token.

    The instruction conditions the cameras. Without any, it is a token of its own.

    Attributes:
        tokens: How many a frame has.
        vocabulary: The known words, if the instruction is text.
    """

    def __init__(
        self,
        spec: Any,
        demonstrations: Demonstrations | None,
        make_eyes: Callable[[Sequence[int], int], Eyes],
        *,
        instruction: str | None,
        vocabulary: Sequence[str] | None,
        image_tokens: int,
        width: int,
    ) -> None:
        super().__init__()
        parts = tf.nest.flatten(spec)
        self._shapes = tuple(tuple(part.shape) for part in parts)
        self._instruction = _instruction_in(spec, instruction)
        self._cameras = tuple(i for i, part in enumerate(parts) if specs.is_image(part))
        self._state = tuple(
            index
            for index, part in enumerate(parts)
            if index != self._instruction and index not in self._cameras and not specs.is_text(part)
        )
        self.vocabulary: tuple[str, ...] = ()
        context_size = 0
        if self._instruction is not None and specs.is_text(parts[self._instruction]):
            self.vocabulary = _vocabulary(vocabulary, demonstrations, self._instruction)
            self._words, context_size = Words(self.vocabulary, _WORD_SIZE), _WORD_SIZE
        elif self._instruction is not None:
            context_size = specs.size(parts[self._instruction])
        # Cameras of one shape share their weights.
        shapes = dict.fromkeys(self._shapes[index] for index in self._cameras)
        self._eyes = {str(shape): make_eyes(shape, context_size) for shape in shapes}
        self._says = Dense(context_size, width) if context_size and not self._cameras else None
        if self._state:
            self._encoder = Encoder([parts[index] for index in self._state])
            self._hidden = Dense(self._encoder.size, width, gain=1.4)
            self._feels = Dense(width, width)
            if demonstrations is not None:
                seen = [column(demonstrations, "observations", index) for index in self._state]
                self._encoder.update(seen)
        self.tokens = len(self._cameras) * image_tokens + bool(self._state) + bool(self._says)

    def __call__(
        self,
        observation: Any,
        change_image: Callable[[tf.Tensor], tf.Tensor],
        change_state: Callable[[tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        """Maps a nest with any leading axes to [N, tokens, width], where N is their product."""
        pairs = zip(tf.nest.flatten(observation), self._shapes, strict=True)
        parts = [tf.reshape(part, [-1, *shape]) for part, shape in pairs]
        context = None if self._instruction is None else self._context(parts[self._instruction])
        tokens = []
        for index in self._cameras:
            full = 255.0 if parts[index].dtype == tf.uint8 else 1.0
            pixels = change_image(tf.cast(parts[index], tf.float32) * (1 / full))
            tokens.append(self._eyes[str(self._shapes[index])](pixels, context))
        if self._state:
            state = change_state(self._encoder([parts[index] for index in self._state]))
            tokens.append(self._feels(tf.nn.relu(self._hidden(state)))[:, None])
        if self._says is not None:
            tokens.append(self._says(context)[:, None])
        return tf.concat(tokens, 1)

    def _context(self, instruction: tf.Tensor) -> tf.Tensor:
        if instruction.dtype == tf.string:
            return self._words(instruction)
        size = instruction.shape[1:].num_elements()
        vector = tf.reshape(tf.cast(instruction, tf.float32), [-1, size])
        return tf.math.l2_normalize(vector, -1) * size**0.5


def _instruction_in(spec: Any, name: str | None) -> int | None:
    """By default the text, or else the array whose name says that it is an embedding."""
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


def _vocabulary(
    given: Sequence[str] | None, demonstrations: Demonstrations | None, index: int
) -> tuple[str, ...]:
    if given is not None:
        return tuple(vocabulary_of(given))
    if demonstrations is None:
        raise UserError("To read text, the network needs demonstrations or a vocabulary.")
    episodes = demonstrations.episodes
    return tuple(vocabulary_of(text for e in episodes for text in leaves(e.observations)[index]))
