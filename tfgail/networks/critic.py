"""The networks that give one number for each step: values, action values and logits."""

from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.networks.action_codec import ActionCodec
from tfgail.networks.encoders.network import NetworkEncoder
from tfgail.networks.model import Model
from tfgail.networks.preprocessor import Preprocessor


class Critic(Model):
    """Projects the encoded observation, with a flat action or a policy's memory, to a scalar.

    Attributes:
        codec: Encodes the action, if it reads one.
    """

    codec: ActionCodec | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> tf.Tensor:
        """Returns the values, [N]; see `unroll`."""
        return self.unroll(*args, **kwargs)[0]

    def unroll(
        self,
        observation: Any,
        extra: tf.Tensor,
        step_type: Any = None,
        state: Any = None,
        *,
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        """Returns the values and the last state. `extra`, [N, E], is the action or the memory."""
        features = self.preprocessor(observation)
        encoded, state = self.encoder.unroll(features, step_type, state, training)
        extra = self.codec.encode(extra) if self.codec else extra
        return self.projection(tf.concat([encoded, extra], -1), training=training)[:, 0], state


class NetworkCritic(Critic):
    """A user's `Network`, which reads the observation, or with a codec (observation, action)."""

    def __init__(
        self, preprocessor: Preprocessor, network: Any, name: str, codec: ActionCodec | None
    ) -> None:
        spec = preprocessor.spec
        spec = spec._replace(observation=(spec.observation, codec.spec)) if codec else spec
        encoder = NetworkEncoder(spec, network, name)
        output = encoder.example_output()
        if not tf.is_tensor(output) or output.shape.num_elements() != 2:
            raise UserError(f"{name} must give one number for each step, not {output!r}.")
        super().__init__(preprocessor, encoder, tf.identity)
        self.codec = codec

    def unroll(
        self,
        observation: Any,
        extra: tf.Tensor,
        step_type: Any = None,
        state: Any = None,
        *,
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        features = self.preprocessor(observation)
        if self.codec:
            both = features.observation, self.codec.unflatten(extra)
            features = features._replace(observation=both)
        values, state = self.encoder.unroll(features, step_type, state, training)
        return tf.cast(tf.reshape(values, [-1]), tf.float32), state
