"""The policy with which every agent acts, in collection, in evaluation and in an export."""

import dataclasses
from collections.abc import Callable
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
from tfgail.policies.foreign import ForeignPredictor
from tfgail.policies.noise import Noise, Predictor
from tfgail.policies.sequence_policy import SequencePolicy
from tfgail.storage import tracking
from tfgail.storage.names import StoredByName


class ActingPolicy(StoredByName, TFPolicy):
    """Keeps an actor's history and its queue of planned actions, and chooses each action.

    Beside `action`, it offers what an export computes. Those methods take time steps and a state,
    and return their result and the next state.

    Args:
        time_step_spec: The environment's time step spec.
        source: The actor. It may also be any `TFPolicy`, whose greedy actions are then taken, and
            whose variables keep their names.
        noise: How it departs from the greedy action. By default it does not.

    Attributes:
        actor: The network, or None if the source is a policy that is not tfgail's.
        predictor: Gives the source's actions, without the noise.
    """

    def __init__(
        self, time_step_spec: TimeStep, source: Actor | TFPolicy, noise: Noise | None = None
    ) -> None:
        predictor, noise = _predictor_of(source), noise or Noise()
        if isinstance(source, Actor):
            action_spec, splitter = source.head.codec.spec, source.preprocessor.splitter
        else:
            action_spec = source.action_spec
            splitter = source.observation_and_action_constraint_splitter
        super().__init__(
            tensor_spec.from_spec(time_step_spec),
            action_spec,
            noise.join(predictor.state_spec, noise.state_spec()),
            noise.info_spec(predictor),
            clip=noise.leaves_bounds,
            observation_and_action_constraint_splitter=splitter,
        )
        self.predictor, self.noise, self.actor = predictor, noise, predictor.actor
        self._queue = predictor.queue
        self._wrapped = None if isinstance(source, Actor) else source

    def greedy(self) -> "ActingPolicy":
        """Returns the policy that an export of this one plays."""
        return self if self.noise.is_repeatable else ActingPolicy(self.time_step_spec, self)

    def mode(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns the action without exploration. Fixed noise is part of it."""
        if self.noise.is_repeatable:
            return self.noise.act(self.predictor, time_step, state, None)[:2]
        return self._predict(self.predictor.mode, time_step, state)

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns [B, *shape, classes] for each array of the action, or None for numbers."""
        return self._predict(self.predictor.probabilities, time_step, state)

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        """Returns an action from the learned distribution. `seed` is two integers."""
        return self._predict(self.predictor.sample, time_step, state, seed)

    def plan(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns a new chunk, [B, chunk_size, *shape] for each array, if it has a queue."""
        assert isinstance(self.predictor, Planner)
        return self._predict(self.predictor.plan, time_step, state)

    def log_probability(self, observation: Any, action: Any) -> tf.Tensor:
        """Returns the log-probability, [N], that an actor without memory samples `action`."""
        assert self.actor is not None
        head = self.actor.head
        return head.log_prob(self.actor(observation), head.codec.flatten(action))

    @property
    def queue_options(self) -> QueueOptions | None:
        """How it plays its plans, or None without chunks."""
        return self._queue.options if self._queue else None

    @property
    def acting(self) -> Acting:
        """How it draws its actions, and plays its plans."""
        drawing, queue = self._drawing, self.queue_options
        acting = Acting(drawing.temperature, drawing.first_row) if drawing else Acting()
        if queue is None:
            return acting
        return acting._replace(chunk_steps=queue.chunk_steps, blend=queue.blend)

    def change_acting(self, acting: Acting) -> None:
        """Acts in another way from now on, also in functions that are traced."""
        if self._queue:
            played: dict[str, Any] = {"chunk_steps": acting.chunk_steps, "blend": acting.blend}
            self._queue.change(dataclasses.replace(self._queue.options, **played))
        if self._drawing:
            self._drawing.change(acting.temperature, acting.first_noise)

    def stored_parts(self) -> dict[str, Any]:
        return self.noise.stored_actors() or {"actor": self.actor}

    @property
    def _drawing(self) -> Any:
        return self.noise.drawing or (self.actor and self.actor.head.drawing)

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        is_borrowed = self._wrapped is not None and tracking.is_checkpoint(save_type)
        owner: Any = self._wrapped if is_borrowed else super()
        return owner._trackable_children(save_type, **kwargs)

    def _get_initial_state(self, batch_size: Any) -> Any:
        state = super()._get_initial_state(batch_size)
        if isinstance(self.predictor, Planner):
            return state
        memory = self.predictor.initial_state(batch_size)
        return self.noise.join(memory, self.noise.split(state)[1])

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self.noise.act(self.predictor, time_step, policy_state, seed)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        if not self.noise.is_repeatable:
            return self.noise.distribution(self.predictor, time_step, policy_state)
        action, state = self.mode(time_step, policy_state)
        return PolicyStep(tf.nest.map_structure(tfp.distributions.Deterministic, action), state)

    def _predict(
        self, method: Callable[..., Any], time_step: TimeStep, state: Any, *arguments: Any
    ) -> tuple[Any, Any]:
        memory, own = self.noise.split(state)
        result, memory = method(time_step, memory, *arguments)
        return result, self.noise.join(memory, self.noise.advanced(own))


def acting_policy(policy: TFPolicy) -> ActingPolicy:
    """Returns any policy as an `ActingPolicy`, with the same state."""
    if isinstance(policy, ActingPolicy):
        return policy
    return ActingPolicy(policy.time_step_spec, policy)


def acting_of(policy: TFPolicy) -> Acting | None:
    """Returns how the policy acts, if it has a queue or fixed noise that can be changed."""
    if isinstance(policy, ActingPolicy) and (policy.queue_options or policy.noise.drawing):
        return policy.acting
    return None


def _predictor_of(source: Actor | TFPolicy) -> Predictor:
    if isinstance(source, Actor):
        return Planner(source, source.head.queue_options if source.lookahead else None)
    if isinstance(source, ActingPolicy):
        return source.predictor
    if isinstance(source, SequencePolicy) and source.planner is not None:
        return source.planner
    return ForeignPredictor(source)
