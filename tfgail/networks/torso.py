"""A scalar function of encoded inputs, with convolutions where they hold images."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfgail.networks.convolutions import Convolutions
from tfgail.networks.encoder import Encoder
from tfgail.networks.mlp import ACTIVATIONS, MLP


class Torso(tf.Module):
    """Maps encoded observations and actions to one number for each row.

    Args:
        encoder: Made the observations' features.
        observations: How many observations it reads.
        action_size: The width of the actions' features; 0 if it reads none.
        make_mlp: Builds the dense part from the width of its input.
    """

    def __init__(
        self, encoder: Encoder, observations: int, action_size: int, make_mlp: Callable[[int], MLP]
    ) -> None:
        super().__init__()
        self._convolutions = Convolutions(encoder)
        self.body = make_mlp(observations * self._convolutions.size + action_size)

    def __call__(
        self, observations: Sequence[tf.Tensor], actions: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        parts = [self._convolutions(x, ACTIVATIONS[self.body.activation]) for x in observations]
        return self.body(tf.concat([*parts, *actions], -1))[:, 0]
