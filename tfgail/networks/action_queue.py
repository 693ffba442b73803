"""Plays predicted chunks of actions one step at a time."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.ends import FIRST
from tfgail.core.queue_options import QueueOptions
from tfgail.networks.action_codec import ActionCodec
from tfgail.storage.tracking import Unstored

OPTIONS_VARIABLE = "queue_options"
State = dict[str, tf.Tensor]


class ActionQueue(Unstored):
    """The actions that are planned for the next steps. A state of zeros is an empty queue.

    Attributes:
        options: How it plays its plans.
        state_spec: The queued flat "actions", the total "weight" of the plans in each, the
            "steps_left" until the next plan, and the number of "plans" so far in the episode.
    """

    def __init__(self, codec: ActionCodec, options: QueueOptions) -> None:
        super().__init__()
        self.options, self._codec, self._size = options, codec, options.chunk_size
        self._options = tf.Variable(options.as_vector(), trainable=False, name=OPTIONS_VARIABLE)

    @property
    def state_spec(self) -> dict[str, Any]:
        return {
            "actions": tf.TensorSpec([self._size, self._codec.width]),
            "weight": tf.TensorSpec([self._size]),
            "steps_left": tf.TensorSpec([1]),
            "plans": tf.TensorSpec([1]),
        }

    def change(self, options: QueueOptions) -> None:
        """Plays plans of the same size in another way, also in functions that are traced."""
        self.options = options
        self._options.assign(options.as_vector())

    def cleared(self, state: State, step_type: tf.Tensor) -> State:
        """Empties the rows whose episode starts. `step_type` is [B, 1]."""
        keep = tf.cast(step_type != FIRST, tf.float32)
        return state | {key: state[key] * keep for key in ("weight", "steps_left", "plans")}

    def is_due(self, state: State) -> tf.Tensor:
        """Returns 1 for each row that needs a plan, and otherwise 0, as [B, 1]."""
        return tf.cast(state["steps_left"] < 0.5, tf.float32)

    def push(self, state: State, plan: tf.Tensor) -> State:
        """Adds a plan, [B, chunk_size, width], to the rows that are due."""
        steps, blend, delay, speed = tf.unstack(self._options)
        is_number = self._codec.is_continuous.astype(np.float32)
        # Step i must reach what the plan reaches at the end of its step (i + delay + 1) x speed.
        times = (np.arange(self._size, dtype=np.float32) + delay + 1) * speed - 1
        due = self.is_due(state)
        new = due * tf.cast(times < self._size - 0.999, tf.float32)
        old = state["weight"] * (1 - due + due * blend)
        fraction = (new / tf.maximum(old + new, 1e-30))[..., None]
        fraction = is_number * fraction + (1 - is_number) * new[..., None]
        planned = self._codec.nearest(self._at(plan, times), state["actions"])
        return {
            "actions": (1 - fraction) * state["actions"] + fraction * planned,
            "weight": old + new,
            "steps_left": state["steps_left"] * (1 - due) + due * steps,
            "plans": state["plans"] + due,
        }

    def pop(self, state: State) -> tuple[tf.Tensor, State]:
        """Returns the next flat action, and the state without it."""
        return self._codec.clip(state["actions"][:, 0]), state | {
            "actions": tf.pad(state["actions"][:, 1:], [[0, 0], [0, 1], [0, 0]]),
            "weight": tf.pad(state["weight"][:, 1:], [[0, 0], [0, 1]]),
            "steps_left": state["steps_left"] - 1,
        }

    def _at(self, plan: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        """Interpolates the continuous parts at those times, and holds the discrete ones."""
        times = tf.clip_by_value(times, 0.0, self._size - 1.0)
        before = tf.floor(times)
        first, second = (
            tf.gather(plan, tf.cast(index, tf.int32), axis=1)
            for index in (before, tf.minimum(before + 1, self._size - 1))
        )
        fraction = (times - before)[:, None] * self._codec.is_continuous.astype(np.float32)
        return first + fraction * (self._codec.nearest(second, first) - first)
