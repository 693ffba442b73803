"""Exploration for deterministic actors."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.networks.off_policy_heads import TanhHead


class NoisyPolicy(TFPolicy):
    """Adds Ornstein-Uhlenbeck noise: noise = (1 - damping) noise + stddev N(0, 1).

    The noise is the policy's state, so each row has its own and an episode starts without any.
    Row i of the batch is played by actor i, counting round.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actors: Sequence[Actor[TanhHead]],
        *,
        stddev: float,
        damping: float,
    ) -> None:
        state_spec = tf.TensorSpec([actors[0].head.width], tf.float32)
        super().__init__(time_step_spec, action_spec, state_spec, clip=False)
        self.actors = list(actors)
        self.stddev = stddev
        self.damping = damping

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        head = self.actors[0].head
        shock = self.stddev * tf.random.normal(tf.shape(policy_state), seed=seed)
        noise = (1 - self.damping) * policy_state + shock
        each = tf.stack([head.units(actor(time_step.observation)) for actor in self.actors], 1)
        own = tf.gather(each, tf.range(tf.shape(each)[0]) % len(self.actors), batch_dims=1)
        action = head.decode(own + tf.reshape(noise, [-1, head.width]))
        shape = tf.concat([tf.shape(noise)[:-1], tf.shape(action)[1:]], 0)
        return PolicyStep(tf.reshape(action, shape), noise)
