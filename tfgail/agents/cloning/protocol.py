"""The loss of a network that computes its own, by RT-1's protocol."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tf_agents.networks.network import Network

from tfgail.agents import common
from tfgail.agents.cloning.learner import Losses
from tfgail.agents.cloning.losses import mean_losses
from tfgail.core.errors import UserError


@dataclasses.dataclass(frozen=True)
class ProtocolLoss:
    """Gives the policy its targets, calls it on a half `Transition`, and asks it for its loss.

    Attributes:
        policy: The policy of `network`, with the methods of `SequencePolicy`.
        network: The network, which may have `add_summaries`.
        lookahead: The frames at the end of a window for which it gives no loss.
        debug_summaries: Is passed to `add_summaries`.
    """

    policy: Any
    network: Network
    lookahead: int
    debug_summaries: bool

    def __call__(self, transition: Any, weights: Any, training: bool) -> Losses:
        policy, (time_steps, policy_steps, _) = self.policy, transition
        step_type = time_steps.step_type
        if step_type.shape.rank != 2:
            raise UserError(f"SequenceAgent takes [B, T] frames, not {step_type.shape}.")
        policy.set_actions(policy_steps.action)
        policy.set_training(training=training)
        try:
            policy.action(time_steps, policy.get_initial_state(tf.shape(step_type)[0]))
            loss, info = policy.get_actor_loss(), policy.get_aux_info()
        finally:
            policy.set_actions(None)
        if hasattr(self.network, "add_summaries"):
            self.network.add_summaries(time_steps.observation, info, self.debug_summaries, training)
        reported = info if isinstance(info, Mapping) else {}
        metrics = [reported.get(name, ()) for name in Losses._fields[1:]]
        weights = common.frame_weights(step_type, weights)[:, : -self.lookahead or None]
        return mean_losses([loss, *metrics], weights)
