"""The network behind a policy."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfgail.core.errors import check_integers
from tfgail.networks.convolutions import Convolutions
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import Head
from tfgail.networks.mlp import MLP

AnyHead = TypeVar("AnyHead", bound=Head, covariant=True)


class Actor(tf.Module, Generic[AnyHead]):
    """An encoder, a body, and the head that turns the body's output into actions.

    With `memory_size`, a GRU (Cho et al. 2014) reads the features, and the body reads both.
    With `convolutions`, images pass through some first.
    """

    def __init__(
        self,
        encoder: Encoder,
        head: AnyHead,
        layers: Sequence[int],
        *,
        memory_size: int = 0,
        activation: str = "tanh",
        batch_norm: bool = False,
        convolutions: bool = False,
    ) -> None:
        super().__init__()
        check_integers(0, memory_size=memory_size)
        self.encoder = encoder
        self.head = head
        self.memory_size = memory_size
        self._convolutions = Convolutions(encoder) if convolutions else None
        inputs = (self._convolutions or encoder).size + memory_size
        self.body = MLP(
            inputs,
            layers,
            head.size,
            output_gain=0.01,
            activation=activation,
            batch_norm=batch_norm,
        )
        if memory_size:
            self._gates = MLP(inputs, (), 2 * memory_size, output_gain=1.0)
            self._candidate = MLP(inputs, (), memory_size, output_gain=1.0)

    def __call__(self, observation: Any, *, training: bool = False) -> tf.Tensor:
        """The output of an actor without memory."""
        return self.body(self.features(observation), training=training)

    def features(self, observation: Any) -> tf.Tensor:
        encoded = self.encoder(observation)
        return self._convolutions(encoded, tf.nn.relu) if self._convolutions else encoded

    @tf.function(autograph=False)
    def snapshot(self) -> tuple[tf.Tensor, tf.Tensor, list[tuple[tf.Tensor, tf.Tensor]]]:
        """The encoder's mean and scale and the body's layers, in one call."""
        return (
            tf.identity(self.encoder.normalizer.mean),
            self.encoder.normalizer.scale,
            self.body.layers(),
        )

    def step(self, features: tf.Tensor, memory: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and the next memory, from [N, F] features."""
        memory = self._remember(features, memory)
        return self.body(tf.concat([features, memory], -1)), memory

    def unroll(self, features: tf.Tensor, is_first: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        """The outputs, [N * L, size], along [N, L] sequences that start from `memory`."""
        memories = tf.scan(
            lambda last, now: self._remember(now[0], tf.where(now[1][:, None], 0.0, last)),
            (tf.transpose(features, [1, 0, 2]), tf.transpose(is_first)),
            initializer=memory,
        )
        both = tf.concat([features, tf.transpose(memories, [1, 0, 2])], -1)
        return self.body(tf.reshape(both, [-1, both.shape[-1]]))

    def _remember(self, features: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        recall, replace = tf.split(self._gates(tf.concat([features, memory], -1)), 2, -1)
        candidate = tf.tanh(self._candidate(tf.concat([features, tf.sigmoid(recall) * memory], -1)))
        # The offset has a new network keep most of its memory, so that gradients reach back.
        return memory + tf.sigmoid(replace - 1.5) * (candidate - memory)
