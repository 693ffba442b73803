"""Adds memory to another encoder."""

from typing import Any

import tensorflow as tf

from tfgail.core.ends import FIRST
from tfgail.core.errors import UserError
from tfgail.networks.encoders.base import Encoder
from tfgail.networks.layers import static_shape
from tfgail.networks.mlp import MLP
from tfgail.networks.preprocessor import Features, Preprocessor

# Makes a new network keep most of its memory, so that gradients reach far back.
_UPDATE_GATE_OFFSET = -1.5


class RecurrentEncoder(Encoder):
    """Appends the state of a GRU (Cho et al. 2014) to the output of `encoder`, which it reads.

    The cell is two matrix products on flat parameters, which XLA runs faster than
    Keras' `GRUCell`.
    """

    def __init__(self, spec: Features, encoder: Encoder, memory_size: int) -> None:
        super().__init__(spec)
        if tf.nest.flatten(encoder.state_spec):
            raise UserError("The encoder has memory of its own, so set memory_size to 0.")
        self._input, self.jit_compile = encoder, encoder.jit_compile
        self.size = encoder.size + memory_size
        self.state_spec = tf.TensorSpec([memory_size])
        self._gates = MLP(self.size, (), 2 * memory_size, output_gain=1.0)
        self._candidate = MLP(self.size, (), memory_size, output_gain=1.0)

    def stored_parts(self) -> dict[str, Any]:
        return {"input": self._input, "gates": self._gates, "candidate": self._candidate}

    @property
    def image_sizes(self) -> list[tuple[int, int]] | None:
        return self._input.image_sizes

    def connect(self, preprocessor: Preprocessor) -> None:
        self._input.connect(preprocessor)

    def regularization_losses(self) -> list[tf.Tensor]:
        return self._input.regularization_losses()

    def unroll(
        self, features: Features, step_type: Any, state: Any, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        encoded, (rows, frames) = self._input(features, training), static_shape(step_type)
        if state is None:
            state = tf.zeros([rows, *self.state_spec.shape])
        if step_type.shape[1] == 1:  # Acting needs no loop, which TFLite and ONNX would lack.
            state = self.cell(state, (encoded, step_type[:, 0]))
            return tf.concat([encoded, state], -1), state
        inputs = tf.transpose(tf.reshape(encoded, [rows, frames, self._input.size]), [1, 0, 2])
        states = tf.scan(self.cell, (inputs, tf.transpose(step_type)), initializer=state)
        flat = tf.reshape(tf.transpose(states, [1, 0, 2]), [-1, *self.state_spec.shape])
        return tf.concat([encoded, flat], -1), states[-1]

    def cell(self, state: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """Returns the next state, given one step's input and step type."""
        x, state = step[0], tf.where(step[1][:, None] == FIRST, 0.0, state)
        reset, update = tf.split(self._gates(tf.concat([x, state], -1)), 2, -1)
        candidate = tf.tanh(self._candidate(tf.concat([x, tf.sigmoid(reset) * state], -1)))
        return state + tf.sigmoid(update + _UPDATE_GATE_OFFSET) * (candidate - state)
