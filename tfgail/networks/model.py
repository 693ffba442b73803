"""What actors and critics share."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfgail.networks.encoders.base import Encoder
from tfgail.networks.preprocessor import Preprocessor
from tfgail.storage.names import Module


class Identity(Module):
    """The projection of an actor whose head reads the encoder's output itself."""

    def __call__(self, x: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        return x


class Model(Module):
    """A preprocessor, an encoder, and a projection of the encoder's output, such as an `MLP`."""

    def __init__(
        self, preprocessor: Preprocessor, encoder: Encoder, projection: Callable[..., tf.Tensor]
    ) -> None:
        super().__init__()
        self.preprocessor, self.encoder, self.projection = preprocessor, encoder, projection

    def stored_parts(self) -> dict[str, Any]:
        return {
            "preprocessor": self.preprocessor,
            "encoder": self.encoder,
            "projection": self.projection,
        }

    @property
    def is_recurrent(self) -> bool:
        """Whether it reads [B, T] sequences, and not single steps."""
        return bool(tf.nest.flatten(self.encoder.state_spec) or self.encoder.max_history)

    @property
    def jit_compile(self) -> bool:
        """Whether its updates should run under XLA, which has no strings."""
        return self.encoder.jit_compile and not self.preprocessor.has_text
