"""The user's own network that a stored run names. It must never change."""

import gin
import tensorflow as tf
from tf_agents.networks.network import Network


@gin.configurable
class TwoLayers(Network):
    def __init__(self, input_tensor_spec, output_tensor_spec, width=4):
        super().__init__(input_tensor_spec, name="TwoLayers")
        self._hidden = tf.keras.layers.Dense(width, "tanh")
        self._last = tf.keras.layers.Dense(output_tensor_spec.shape[0])

    def call(self, observation, step_type=(), network_state=(), training=False):
        return self._last(self._hidden(observation)), network_state
