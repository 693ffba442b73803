"""Action masks for those of TF-Agents' agents that take no splitter."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks.network import Network

from tfgail.core.errors import UserError
from tfgail.networks.heads.categorical import ILLEGAL
from tfgail.networks.preprocessor import Splitter


class MaskedNetwork(Network):
    """Gives a network the observation without its mask, and applies the mask to its output.

    Args:
        network: A network that is built for the first of the splitter's results.
        observation_spec: The spec of the whole observation.
        splitter: Separates the mask of legal actions from the observation.
        is_actor: Whether the output holds a categorical distribution for each array of the mask.
    """

    def __init__(
        self, network: Network, observation_spec: Any, splitter: Splitter, is_actor: bool
    ) -> None:
        super().__init__(observation_spec, network.state_spec, f"Masked{network.name}")
        self._network, self._splitter, self._is_actor = network, splitter, is_actor

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: Any = False,
    ) -> tuple[Any, Any]:
        inputs, mask = self._splitter(observation)
        output, state = self._network(
            inputs, step_type=step_type, network_state=network_state, training=training
        )
        if not self._is_actor:
            return output, state
        masks = tf.nest.flatten(mask)
        parts = [
            _masked(part, masks.pop(0)) if isinstance(part, tfp.distributions.Categorical) else part
            for part in tf.nest.flatten(output)
        ]
        if masks:
            raise UserError("To apply an action mask, the actor must give a Categorical for it.")
        return tf.nest.pack_sequence_as(output, parts), state


def _masked(distribution: Any, mask: tf.Tensor) -> Any:
    """A mask that allows nothing, as at the end of an episode, is taken to allow all."""
    logits = distribution.logits_parameter()
    legal = tf.abs(tf.reshape(tf.cast(mask, tf.float32), tf.shape(logits)))
    allowed = (legal > 0) | (tf.reduce_max(legal, -1, keepdims=True) <= 0)
    masked = tf.ensure_shape(tf.where(allowed, logits, ILLEGAL), logits.shape)
    return distribution.copy(logits=masked, probs=None)
