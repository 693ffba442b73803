"""The `TFPolicy` of an `Actor`."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.networks.heads import GaussianHead


class ActorPolicy(TFPolicy):
    """Takes the likeliest action if `greedy`; otherwise samples, and emits the log-probability."""

    def __init__(
        self, time_step_spec: TimeStep, action_spec: Any, actor: Actor, *, greedy: bool
    ) -> None:
        info_spec = () if greedy else {"log_probability": tf.TensorSpec((), tf.float32)}
        super().__init__(time_step_spec, action_spec, info_spec=info_spec, clip=False)
        self.actor = actor
        self.greedy = greedy

    def info(self, observation: Any, action: tf.Tensor) -> Any:
        """The policy info that acting would have emitted with `action`."""
        if self.greedy:
            return ()
        log_probability = self.actor.head.log_prob(self.actor(observation), action)
        return {"log_probability": tf.reshape(log_probability, self._leading_shape(observation))}

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        head, output = self.actor.head, self.actor(time_step.observation)
        action = head.mode(output) if self.greedy else head.sample(output, seed)
        action = self._unflatten(action, time_step.observation)
        return PolicyStep(action, policy_state, self.info(time_step.observation, action))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        if self.greedy:
            return step._replace(action=tfp.distributions.Deterministic(step.action))
        head, output = self.actor.head, self.actor(time_step.observation)
        if isinstance(head, GaussianHead):  # As it is before clipping
            mean = tf.reshape(head.centre + head.radius * output, tf.shape(step.action))
            deviation = tf.reshape(head.radius * tf.exp(head.log_std), head.shape)
            normal = tfp.distributions.Normal(mean, deviation)
            return step._replace(action=tfp.distributions.Independent(normal, len(head.shape)))
        if head.low.any():
            raise NotImplementedError("No distribution for discrete actions that start off zero.")
        logits = tf.reshape(head.logits(output), tf.concat([tf.shape(step.action), [-1]], 0))
        choice = tfp.distributions.Categorical(logits, dtype=head.dtype)
        return step._replace(action=tfp.distributions.Independent(choice, len(head.shape)))

    def _leading_shape(self, observation: Any) -> tf.Tensor:
        leaf = tf.convert_to_tensor(tf.nest.flatten(observation)[0])
        spec = tf.nest.flatten(self.time_step_spec.observation)[0]
        return tf.shape(leaf)[: leaf.shape.rank - spec.shape.rank]

    def _unflatten(self, action: tf.Tensor, observation: Any) -> tf.Tensor:
        shape = tf.concat([self._leading_shape(observation), tf.shape(action)[1:]], 0)
        return tf.reshape(action, shape)
