"""The network behind a policy."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import head_for
from tfgail.networks.mlp import MLP


class Actor(tf.Module):
    """Observation, encoder, body, and the head that turns the body's output into actions."""

    def __init__(
        self, observation_spec: Any, action_spec: Any, layers: Sequence[int], initial_std: float
    ) -> None:
        super().__init__()
        self.encoder = Encoder(observation_spec)
        self.head = head_for(action_spec, initial_std)
        self.body = MLP(self.encoder.size, layers, self.head.size, output_gain=0.01)

    def __call__(self, observation: Any) -> tf.Tensor:
        return self.body(self.encoder(observation))
