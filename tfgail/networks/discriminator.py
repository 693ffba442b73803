"""The network that tells the expert's steps from the policy's."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.transitions import Transitions
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import head_for
from tfgail.networks.mlp import MLP


class Discriminator(tf.Module):
    """Scores observation-action pairs. One encoder serves both sides."""

    def __init__(self, observation_spec: Any, action_spec: Any, layers: Sequence[int]) -> None:
        super().__init__()
        self.encoder = Encoder(observation_spec)
        head = head_for(action_spec)
        # Only the head's encoding of actions is wanted, and that reads no variable.
        self._encode_action = head.encode
        self.body = MLP(self.encoder.size + head.size, layers, 1, output_gain=0.01)

    def features(self, steps: Transitions) -> tf.Tensor:
        """Maps steps with any leading axes to [N, F]."""
        return tf.concat([self.encoder(steps.observation), self._encode_action(steps.action)], -1)

    def expert_logit(self, features: tf.Tensor) -> tf.Tensor:
        """The log-odds, [N], that each row of features is the expert's."""
        return self.body(features)[:, 0]
