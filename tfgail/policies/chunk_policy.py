"""The `TFPolicy` of an `Actor` that predicts chunks of actions."""

import dataclasses
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.acting import Acting
from tfgail.core.queue_options import QueueOptions
from tfgail.networks.actor import Actor
from tfgail.networks.planner import Planner
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.storage.names import StoredByName


def policy_of(time_step_spec: TimeStep, actor: Actor, *, greedy: bool) -> TFPolicy:
    """Returns the policy that suits the actor's head."""
    return (ChunkPolicy if actor.lookahead else ActorPolicy)(time_step_spec, actor, greedy=greedy)


class ChunkPolicy(StoredByName, TFPolicy):
    """Plays the actor's plans from a queue, which is part of the policy's state.

    Args:
        time_step_spec: The environment's time step spec.
        actor: The network, whose head holds the action spec.
        greedy: Whether it plays the greedy plans, and does not sample them.
    """

    def __init__(self, time_step_spec: TimeStep, actor: Actor, *, greedy: bool) -> None:
        planner = Planner(actor, actor.head.queue_options)
        super().__init__(
            tensor_spec.from_spec(time_step_spec),
            actor.head.codec.spec,
            planner.state_spec,
            clip=False,
        )
        self._greedy = greedy
        self.actor, self.planner, self._queue = actor, planner, planner.queue

    @property
    def queue_options(self) -> QueueOptions:
        """How it plays its plans."""
        assert self._queue is not None
        return self._queue.options

    @property
    def acting(self) -> Acting:
        """How it draws and plays its plans."""
        drawing, options = self.actor.head.drawing, self.queue_options
        drawn = (drawing.temperature, drawing.first_row) if drawing else (0.0, 0)
        return Acting(*drawn, options.chunk_steps, options.blend)

    def change_acting(self, acting: Acting) -> None:
        """Acts in another way from now on, also in functions that are traced."""
        assert self._queue is not None
        played: dict[str, Any] = {"chunk_steps": acting.chunk_steps, "blend": acting.blend}
        self._queue.change(dataclasses.replace(self.queue_options, **played))
        if drawing := self.actor.head.drawing:
            drawing.change(acting.temperature, acting.first_noise)

    def stored_parts(self) -> dict[str, Any]:
        return {"actor": self.actor}

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        key = None if self._greedy else tf.random.uniform([2], 0, 2**31 - 1, tf.int32, seed)
        inputs = time_step.observation, time_step.step_type, policy_state
        return PolicyStep(*self.planner.step(*inputs, key))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        if not self._greedy:
            raise NotImplementedError("This policy can act, but offers no distribution.")
        action, state, _ = self._action(time_step, policy_state)
        return PolicyStep(tf.nest.map_structure(tfp.distributions.Deterministic, action), state)
