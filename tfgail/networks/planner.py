"""Acts one step at a time with an actor that may predict chunks."""

import functools
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.queue_options import QueueOptions
from tfgail.networks.action_queue import ActionQueue
from tfgail.networks.actor import Actor
from tfgail.networks.heads.categorical import CategoricalHead, QHead
from tfgail.networks.layers import static_shape
from tfgail.networks.preprocessor import merge_outer_axes


class Planner:
    """Keeps an actor's history, and plays its queue. The head runs only when a row's is due.

    Its methods take time steps and states with any one outer shape, and return their result and
    the next state. They read the head and no distribution, whose operations ONNX lacks.

    Args:
        actor: The network.
        options: How it plays its plans, or None for an actor that has no chunks.

    Attributes:
        queue: The queue, or None without chunks. The planner's owner must keep it as an attribute,
            so that it is exported.
        state_spec: Without `options` it is the encoder's. With them it holds the state of the
            "encoder" and of the "queue", or is () if neither has any.
    """

    def __init__(self, actor: Actor, options: QueueOptions | None = None) -> None:
        self.actor, self.queue = actor, None
        if options and options.chunk_size > 1:
            self.queue = ActionQueue(actor.head.codec, options)
        memory_spec = tf.nest.map_structure(lambda spec: spec, actor.encoder.state_spec)
        self._spec = {"encoder": memory_spec, "queue": self.queue.state_spec if self.queue else {}}
        self.state_spec: Any = memory_spec
        if options:
            self.state_spec = self._spec if tf.nest.flatten(self._spec) else ()

    @property
    def is_stochastic(self) -> bool:
        """Whether `sample` can differ from `mode`."""
        return self.actor.head.is_stochastic

    @functools.cached_property
    def has_probabilities(self) -> tuple[bool, ...]:
        """For each array of the action, whether `probabilities` describes it."""
        head = self.actor.head
        example = head.probabilities(head.read(tf.zeros([1, head.size]), ()))
        return tuple(each is not None for each in example)

    def mean_observation(self) -> Any:
        """Returns the observation that stands in for numbers that are not finite."""
        return self.actor.preprocessor.mean_observation()

    def mode(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns the greedy action."""
        return self.step(time_step.observation, time_step.step_type, state)

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        """Returns an action of the distribution that `probabilities` describes."""
        return self.step(time_step.observation, time_step.step_type, state, seed)

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns [N, *shape, classes] for each discrete array of the action, and else None."""
        output, after = self.read(time_step, state)
        after = self.mode(time_step, state)[1] if self.queue else after
        return self.actor.head.probabilities(output), after

    def read(self, time_step: TimeStep, state: Any) -> tuple[tf.Tensor, Any]:
        """Returns the head's input, with one row for each time step. The queue does not move."""
        column, memory, queued = self._merged(time_step.step_type, state)
        output, after = self.actor.unroll(time_step.observation, column, memory)
        return output, self._state(after, queued, time_step.step_type)

    def step(
        self, observation: Any, step_type: Any, state: Any, seed: tf.Tensor | None = None
    ) -> tuple[Any, Any]:
        """Returns the action and the next state. With a `seed`, new plans are sampled."""
        (column, memory, queued), queue = self._merged(step_type, state), self.queue

        def replan() -> tuple[Any, tf.Tensor]:
            output, after = self.actor.unroll(observation, column, memory)
            return tf.nest.flatten(after), self._plan(output, queued, seed)

        def wait() -> tuple[Any, tf.Tensor]:
            # A graph drops all that only the unused output needs, such as the convolutions.
            after = self.actor.unroll(observation, column, memory)[1]
            return tf.nest.flatten(after), queued["actions"]

        if queue is None:
            after, chunk = replan()
            action = chunk[:, 0]
        else:
            after, chunk = tf.cond(tf.reduce_sum(queue.is_due(queued)) > 0, replan, wait)
            action, queued = queue.pop(queue.push(queued, chunk))
        action = self.actor.head.codec.unflatten(action, _shape(step_type))
        return action, self._state(after, queued, step_type)

    def plan(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns a new plan, with a time axis after the outer ones.

        The plan is not queued, so a `step` from that state plans again.
        """
        step_type, head = time_step.step_type, self.actor.head
        column, memory, queued = self._merged(step_type, state)
        output, after = self.actor.unroll(time_step.observation, column, memory)
        plan = self._plan(output, queued, None)
        queued = {key: x + 1 if key == "plans" else 0 * x for key, x in queued.items()}
        plan = head.codec.unflatten(plan, [*_shape(step_type), head.chunk_size])
        return plan, self._state(after, queued, step_type)

    def _merged(self, step_type: Any, state: Any) -> tuple[tf.Tensor, Any, Any]:
        column, state = tf.reshape(step_type, [-1, 1]), merge_outer_axes(state, self._spec)
        queued = self.queue.cleared(state["queue"], column) if self.queue else {}
        return column, state["encoder"], queued

    def _plan(self, output: tf.Tensor, queued: Any, seed: tf.Tensor | None) -> tf.Tensor:
        head = self.actor.head
        if seed is None:
            return head.plan(output, tf.cast(queued["plans"][:, 0], tf.int32) if queued else None)
        if isinstance(head, QHead):  # Its probabilities are a softmax, and not epsilon-greedy.
            return CategoricalHead.sample(head, output, seed)[:, None]
        return head.sample_plan(output, seed)

    def _state(self, memory: Any, queued: Any, step_type: Any) -> Any:
        pairs = zip(tf.nest.flatten((memory, queued)), tf.nest.flatten(self._spec), strict=True)
        leaves = [tf.reshape(x, [*_shape(step_type), *spec.shape]) for x, spec in pairs]
        return tf.nest.pack_sequence_as(self.state_spec, leaves)


def outer_shape(time_step: TimeStep) -> list[Any]:
    return _shape(time_step.step_type)


def _shape(step_type: Any) -> list[Any]:
    return static_shape(tf.convert_to_tensor(step_type))
