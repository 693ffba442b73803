"""The interface of an encoder, and the encoder without weights."""

from typing import Any

import tensorflow as tf

from tfgail.core import specs
from tfgail.networks.preprocessor import Features
from tfgail.storage.names import Module


class Encoder(Module):
    """Maps preprocessed observations to [N, size] floats, inside the gradient tape.

    A subclass sets `size` and defines `__call__`. One with memory sets `state_spec` and defines
    `unroll` instead. An agent makes one encoder for each of its networks.

    Args:
        spec: The specs of one row of the features: `vector` ([F] standardised numbers and one-hot
            categories), `images` (a tuple of [height, width, channels] floats in [0, 1]) and
            `observation` (the nest before preprocessing).

    Attributes:
        size: The width of the result.
        state_spec: The tensor spec of the memory, or () if there is none.
        max_history: The most frames that `unroll` can read at once, or None for any number.
        jit_compile: Whether updates run under XLA. It is off where there are images, since XLA's
            convolutions are about 28 times slower on a CPU than TensorFlow's own.
    """

    size: int
    state_spec: Any = ()
    max_history: int | None = None

    def __init__(self, spec: Features) -> None:
        super().__init__()
        self.jit_compile = not spec.images

    def __call__(self, features: Features, training: bool = False) -> tf.Tensor:
        """Encodes N rows of features."""
        raise NotImplementedError

    def unroll(
        self, features: Features, step_type: Any, state: Any, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        """Encodes the B x T rows of B sequences, and returns the state after them as well.

        `step_type` is [B, T], and a `FIRST` step clears the memory. A `state` of None is empty.
        """
        return self(features, training), state

    def regularization_losses(self) -> list[tf.Tensor]:
        """Returns scalars that every update adds to its loss."""
        return []


class FlatEncoder(Encoder):
    """Concatenates the vector and the pixels, scaled to [-1, 1]. It suits only small images."""

    def __init__(self, spec: Features) -> None:
        super().__init__(spec)
        self.size = specs.size((spec.vector, spec.images))
        self.jit_compile = True

    def stored_parts(self) -> dict[str, Any]:
        return {}

    def __call__(self, features: Features, training: bool = False) -> tf.Tensor:
        pixels = [tf.reshape(2 * x - 1, [-1, x.shape[1:].num_elements()]) for x in features.images]
        return tf.concat([features.vector, *pixels], -1)
