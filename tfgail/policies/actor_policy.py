"""The `TFPolicy` of an `Actor`."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.networks.layers import static_shape
from tfgail.networks.preprocessor import merge_outer_axes
from tfgail.storage.names import StoredByName


class ActorPolicy(StoredByName, TFPolicy):
    """Acts with an `Actor`. Its `distribution` is the head's, where the head has one.

    Args:
        time_step_spec: The environment's time step spec.
        actor: The network, whose head holds the action spec.
        greedy: Whether it takes the head's mode, and does not explore as the head does.
        emit_info: Whether its info holds what an on-policy learner needs: the action's
            `log_probability` and, if the actor has any, the `memory` that it acted from.
    """

    def __init__(
        self, time_step_spec: TimeStep, actor: Actor, *, greedy: bool, emit_info: bool = False
    ) -> None:
        state_spec = tf.nest.map_structure(lambda spec: spec, actor.encoder.state_spec)
        info_spec: Any = ()
        if emit_info:
            info_spec = {"log_probability": tf.TensorSpec((), tf.float32)}
            info_spec |= {"memory": state_spec} if actor.is_recurrent else {}
        super().__init__(
            tensor_spec.from_spec(time_step_spec),
            actor.head.codec.spec,
            state_spec,
            info_spec,
            clip=False,
            observation_and_action_constraint_splitter=actor.preprocessor.splitter,
        )
        self.actor, self.greedy, self._emit_info = actor, greedy, emit_info

    def stored_parts(self) -> dict[str, Any]:
        return {"actor": self.actor}

    def log_probability(self, observation: Any, action: Any) -> tf.Tensor:
        """Returns the log-probability, [N], that an actor without memory samples `action`."""
        head = self.actor.head
        return head.log_prob(self.actor(observation), head.codec.flatten(action))

    def head_input(self, time_step: TimeStep, policy_state: Any) -> tuple[tf.Tensor, Any]:
        """Returns what the head reads, with one row for each time step, and the next state."""
        return step_actor(self.actor, time_step, policy_state)

    def greedy_step(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """Returns the mode and the next state, whether or not the policy is greedy."""
        output, state = self.head_input(time_step, policy_state)
        head = self.actor.head
        return PolicyStep(head.codec.unflatten(head.mode(output), outer_shape(time_step)), state)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        (output, state), head = self.head_input(time_step, policy_state), self.actor.head
        if self.greedy:
            action = head.mode(output)
        else:
            action = head.sample(output, tf.random.uniform([2], 0, 2**31 - 1, tf.int32, seed))
        shape = outer_shape(time_step)
        info = self._info(output, action, policy_state, shape)
        return PolicyStep(head.codec.unflatten(action, shape), state, info)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        (output, state), head = self.head_input(time_step, policy_state), self.actor.head
        mode, shape = head.mode(output), outer_shape(time_step)
        if self.greedy:
            action = head.codec.unflatten(mode, shape)
            distribution = tf.nest.map_structure(tfp.distributions.Deterministic, action)
        else:
            distribution = head.distribution(output, shape)
        return PolicyStep(distribution, state, self._info(output, mode, policy_state, shape))

    def _info(self, output: tf.Tensor, action: tf.Tensor, memory: Any, shape: list[Any]) -> Any:
        if not self._emit_info:
            return ()
        info = {"log_probability": tf.reshape(self.actor.head.log_prob(output, action), shape)}
        return info | {"memory": memory} if self.actor.is_recurrent else info


def outer_shape(time_step: TimeStep) -> list[Any]:
    return static_shape(tf.convert_to_tensor(time_step.step_type))


def step_actor(actor: Actor, time_step: TimeStep, state: Any) -> tuple[tf.Tensor, Any]:
    """Runs one step of `actor` on time steps with any outer shape, which the next state keeps."""
    merged = merge_outer_axes(state, actor.encoder.state_spec)
    step_type = tf.reshape(time_step.step_type, [-1, 1])
    output, merged = actor.unroll(time_step.observation, step_type, merged)
    pairs = zip(tf.nest.flatten(merged), tf.nest.flatten(state), strict=True)
    reshaped = [tf.reshape(new, static_shape(tf.convert_to_tensor(old))) for new, old in pairs]
    return output, tf.nest.pack_sequence_as(state, reshaped)
