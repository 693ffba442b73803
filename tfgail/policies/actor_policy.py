"""The `TFPolicy` of an `Actor`."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.networks.heads import CategoricalHead, GaussianHead


class ActorPolicy(TFPolicy):
    """Takes the best action if `greedy`, and otherwise explores as the actor's head does.

    With `on_policy`, its info holds what an on-policy learner needs: the action's `log_probability`
    and, if the actor has any, the `memory` that it acted from.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor: Actor,
        *,
        greedy: bool,
        on_policy: bool = False,
    ) -> None:
        state_spec = tf.TensorSpec([actor.memory_size], tf.float32) if actor.memory_size else ()
        info_spec: Any = ()
        if on_policy:
            info_spec = {"log_probability": tf.TensorSpec((), tf.float32)}
            info_spec |= {"memory": state_spec} if actor.memory_size else {}
        super().__init__(time_step_spec, action_spec, state_spec, info_spec, clip=False)
        self.actor = actor
        self.greedy = greedy
        self._on_policy = on_policy

    def info(self, observation: Any, action: tf.Tensor) -> Any:
        """The info that an actor without memory would have emitted with `action`."""
        return self._info(self.actor(observation), action, (), self._leading_shape(observation))

    def best(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """The greedy step, whether or not the policy is."""
        output, state = self._output(time_step, policy_state)
        return self._step(time_step, output, self.actor.head.mode(output), policy_state, state)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        output, state = self._output(time_step, policy_state)
        head = self.actor.head
        action = head.mode(output) if self.greedy else head.sample(output, seed)
        return self._step(time_step, output, action, policy_state, state)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        output, state = self._output(time_step, policy_state)
        head = self.actor.head
        step = self._step(time_step, output, head.mode(output), policy_state, state)
        shape = tf.shape(step.action)
        if self.greedy:
            return step._replace(action=tfp.distributions.Deterministic(step.action))
        if isinstance(head, GaussianHead):  # As it is before clipping
            deviation = tf.reshape(head.radius * tf.exp(head.log_std), head.shape)
            mean = tf.reshape(head.centre + head.radius * output, shape)
            each = tfp.distributions.Normal(mean, deviation)
        elif type(head) is CategoricalHead and not head.low.any():
            logits = tf.reshape(head.logits(output), tf.concat([shape, [head.classes]], 0))
            each = tfp.distributions.Categorical(logits, dtype=head.dtype)
        else:
            raise NotImplementedError("This policy can act, but offers no distribution.")
        return step._replace(action=tfp.distributions.Independent(each, len(head.shape)))

    def _output(self, time_step: TimeStep, state: Any) -> tuple[tf.Tensor, Any]:
        if not self.actor.memory_size:
            return self.actor(time_step.observation), state
        memory = tf.reshape(state, [-1, self.actor.memory_size])
        output, memory = self.actor.step(self.actor.features(time_step.observation), memory)
        return output, tf.reshape(memory, tf.shape(state))

    def _step(
        self, time_step: TimeStep, output: tf.Tensor, action: tf.Tensor, before: Any, after: Any
    ) -> PolicyStep:
        leading = self._leading_shape(time_step.observation)
        action = tf.reshape(action, tf.concat([leading, tf.shape(action)[1:]], 0))
        return PolicyStep(action, after, self._info(output, action, before, leading))

    def _info(self, output: tf.Tensor, action: tf.Tensor, memory: Any, leading: tf.Tensor) -> Any:
        if not self._on_policy:
            return ()
        info = {"log_probability": tf.reshape(self.actor.head.log_prob(output, action), leading)}
        return info | {"memory": memory} if self.actor.memory_size else info

    def _leading_shape(self, observation: Any) -> tf.Tensor:
        leaf = tf.convert_to_tensor(tf.nest.flatten(observation)[0])
        spec = tf.nest.flatten(self.time_step_spec.observation)[0]
        return tf.shape(leaf)[: leaf.shape.rank - spec.shape.rank]
