"""Acts one step at a time with an actor that may predict chunks."""

from typing import Any

import tensorflow as tf

from tfgail.core.queue_options import QueueOptions
from tfgail.networks.action_queue import ActionQueue
from tfgail.networks.actor import Actor
from tfgail.networks.layers import static_shape
from tfgail.networks.preprocessor import merge_outer_axes


class Planner:
    """Plays a queue, and runs the head only on the steps at which some row's queue is due.

    Its methods take observations, step types and states with any one outer shape.

    Attributes:
        queue: The queue, or None without chunks. The planner's owner must keep it as an attribute,
            so that it is exported.
        state_spec: The state of the "encoder" and of the "queue", or () if neither has any.
    """

    def __init__(self, actor: Actor, options: QueueOptions) -> None:
        self._actor = actor
        self.queue = ActionQueue(actor.head.codec, options) if options.chunk_size > 1 else None
        memory_spec = tf.nest.map_structure(lambda spec: spec, actor.encoder.state_spec)
        self._spec = {"encoder": memory_spec, "queue": self.queue.state_spec if self.queue else {}}
        self.state_spec: Any = self._spec if tf.nest.flatten(self._spec) else ()

    def step(
        self, observation: Any, step_type: Any, state: Any, seed: tf.Tensor | None = None
    ) -> tuple[Any, Any]:
        """Returns the action and the next state. With a `seed`, new plans are sampled."""
        (column, memory, queued), queue = self._merged(step_type, state), self.queue

        def plan() -> tuple[Any, tf.Tensor]:
            output, after = self._actor.unroll(observation, column, memory)
            return tf.nest.flatten(after), self._plan(output, queued, seed)

        def wait() -> tuple[Any, tf.Tensor]:
            # A graph drops all that only the unused output needs, such as the convolutions.
            after = self._actor.unroll(observation, column, memory)[1]
            return tf.nest.flatten(after), queued["actions"]

        if queue is None:
            after, chunk = plan()
            action = chunk[:, 0]
        else:
            after, chunk = tf.cond(tf.reduce_sum(queue.is_due(queued)) > 0, plan, wait)
            action, queued = queue.pop(queue.push(queued, chunk))
        action = self._actor.head.codec.unflatten(action, _shape(step_type))
        return action, self._state(after, queued, step_type)

    def head_input(self, observation: Any, step_type: Any, state: Any) -> tf.Tensor:
        """Returns what the head reads, with one row for each observation."""
        column, memory, _ = self._merged(step_type, state)
        return self._actor(observation, column, memory)

    def predict_chunk(self, observation: Any, step_type: Any, state: Any) -> tuple[Any, Any]:
        """Returns a new plan, with a time axis after the outer ones, and the next state.

        The plan is not queued, so a `step` from that state plans again.
        """
        (column, memory, queued), head = self._merged(step_type, state), self._actor.head
        output, after = self._actor.unroll(observation, column, memory)
        plan = self._plan(output, queued, None)
        queued = {key: x + 1 if key == "plans" else 0 * x for key, x in queued.items()}
        plan = head.codec.unflatten(plan, [*_shape(step_type), head.chunk_size])
        return plan, self._state(after, queued, step_type)

    def _merged(self, step_type: Any, state: Any) -> tuple[tf.Tensor, Any, Any]:
        column, state = tf.reshape(step_type, [-1, 1]), merge_outer_axes(state, self._spec)
        queued = self.queue.cleared(state["queue"], column) if self.queue else {}
        return column, state["encoder"], queued

    def _plan(self, output: tf.Tensor, queued: Any, seed: tf.Tensor | None) -> tf.Tensor:
        if seed is not None:
            return self._actor.head.sample_plan(output, seed)
        index = tf.cast(queued["plans"][:, 0], tf.int32) if queued else None
        return self._actor.head.plan(output, index)

    def _state(self, memory: Any, queued: Any, step_type: Any) -> Any:
        pairs = zip(tf.nest.flatten((memory, queued)), tf.nest.flatten(self._spec), strict=True)
        leaves = [tf.reshape(x, [*_shape(step_type), *spec.shape]) for x, spec in pairs]
        return tf.nest.pack_sequence_as(self.state_spec, leaves)


def _shape(step_type: Any) -> list[Any]:
    return static_shape(tf.convert_to_tensor(step_type))
