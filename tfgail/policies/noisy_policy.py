"""Exploration for deterministic actors."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.actor import Actor
from tfgail.policies.actor_policy import outer_shape, step_actor
from tfgail.storage.names import StoredByName


class OUNoisePolicy(StoredByName, TFPolicy):
    """Adds Ornstein-Uhlenbeck noise: noise = (1 - damping) noise + stddev N(0, 1).

    The noise is in the policy's state, so each row has its own and an episode starts without any.
    Row i of the batch is played by actor i modulo their number.
    """

    def __init__(
        self, time_step_spec: TimeStep, actors: Sequence[Actor], *, stddev: float, damping: float
    ) -> None:
        codec = actors[0].head.codec
        state_spec: Any = tf.TensorSpec([codec.width], tf.float32)
        if actors[0].is_recurrent:
            state_spec = (state_spec, *(actor.encoder.state_spec for actor in actors))
        super().__init__(tensor_spec.from_spec(time_step_spec), codec.spec, state_spec, clip=False)
        self.actors, self.stddev, self.damping = list(actors), stddev, damping

    def stored_parts(self) -> dict[str, Any]:
        return {"actors": self.actors}

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        head, count, has_memory = self.actors[0].head, len(self.actors), self.actors[0].is_recurrent
        noise = policy_state[0] if has_memory else policy_state
        memories = policy_state[1:] if has_memory else [()] * count
        increment = self.stddev * tf.random.normal(tf.shape(noise), seed=seed)
        noise = (1 - self.damping) * noise + increment
        steps = [step_actor(x, time_step, m) for x, m in zip(self.actors, memories, strict=True)]
        modes = tf.stack([head.mode(output) for output, _ in steps], 1)
        own = tf.gather(modes, tf.range(tf.shape(modes)[0]) % count, batch_dims=1)
        action = head.codec.clip(own + head.codec.radius * tf.reshape(noise, tf.shape(own)))
        state = (noise, *(memory for _, memory in steps)) if has_memory else noise
        return PolicyStep(head.codec.unflatten(action, outer_shape(time_step)), state)
