"""The network behind a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.heads.base import Head
from tfgail.networks.model import Model
from tfgail.networks.preprocessor import Preprocessor


class CloningLosses(NamedTuple):
    """The supervised results of each frame that the actor read.

    Attributes:
        loss: The head's loss, in the shape of the step types less the lookahead.
        action_error: The greedy action's mean squared error, in which a wrong choice counts as 1.
        action: The greedy flat action, with one row for each of those frames.
    """

    loss: tf.Tensor
    action_error: tf.Tensor
    action: tf.Tensor


class Actor(Model):
    """A preprocessor, an encoder, a projection to the head's input, and the head."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        encoder: Encoder,
        projection: Callable[..., tf.Tensor],
        head: Head,
    ) -> None:
        super().__init__(preprocessor, encoder, projection)
        self.head = head
        if tf.nest.flatten(preprocessor.spec.mask) and head.codec.is_continuous.all():
            raise UserError("An action mask needs discrete actions, and these are continuous.")

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"head": self.head}

    @property
    def lookahead(self) -> int:
        """The frames after the last one read that `cloning_losses` needs, for their actions."""
        return self.head.chunk_size - 1

    def __call__(
        self, observation: Any, step_type: Any = None, state: Any = None, *, training: bool = False
    ) -> tf.Tensor:
        """Returns the head's input, with one row for each observation; see `unroll`."""
        return self.unroll(observation, step_type, state, training=training)[0]

    def unroll(
        self, observation: Any, step_type: Any, state: Any, *, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        """Returns the head's input and the last state. With memory, `step_type` must be [B, T]."""
        features = self.preprocessor(observation)
        encoded, state = self.encoder.unroll(features, step_type, state, training)
        return self.head.read(self.projection(encoded, training=training), features.mask), state

    def cloning_losses(
        self, observation: Any, action: Any, step_type: tf.Tensor, *, training: bool = False
    ) -> CloningLosses:
        """Scores demonstrated frames, [N] or [B, T]. A chunk stops at its episode's end."""
        codec, chunk_size = self.head.codec, self.head.chunk_size
        targets = codec.flatten(action)[:, None]
        valid = tf.ones_like(targets[..., 0])
        if self.lookahead:
            frames = step_type.shape[1] - self.lookahead
            ahead = np.arange(frames)[:, None] + np.arange(chunk_size)
            targets = tf.reshape(targets, [-1, step_type.shape[1], codec.width])
            targets = tf.reshape(tf.gather(targets, ahead, axis=1), [-1, chunk_size, codec.width])
            episode = episode_indices(step_type)
            valid = tf.gather(episode, ahead, axis=1) == episode[:, :frames, None]
            valid = tf.reshape(tf.cast(valid, tf.float32), [-1, chunk_size])
            observation, step_type = tf.nest.map_structure(
                lambda x: x[:, :frames], (observation, step_type)
            )
        output = self(observation, step_type, training=training)
        greedy = self.head.mode(output)
        return CloningLosses(
            tf.reshape(self.head.plan_loss(output, targets, valid), tf.shape(step_type)),
            tf.reshape(codec.errors(greedy, targets[:, 0]), tf.shape(step_type)),
            greedy,
        )


def episode_indices(step_type: tf.Tensor) -> tf.Tensor:
    """Numbers the episodes along each row of [B, T] frames. Each boundary counts as its own."""
    starts = (step_type == ends.FIRST) | ~ends.is_step(step_type)
    return tf.cumsum(tf.cast(starts, tf.int32), 1)
