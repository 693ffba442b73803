"""The episodes that `SelfImitationAgent` has seen, as its head reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfgail.agents.gradient_updater import compiled
from tfgail.core import ends
from tfgail.networks.actor import Actor
from tfgail.ops.success import steps_until
from tfgail.storage.names import Module

_MAX_NUMBERS, _ROWS_AT_ONCE = 100_000_000, 1024


class Frames(NamedTuple):
    """Episodes laid end to end, each with the frame after its last action.

    Attributes:
        output: The head's input, [N, size].
        action: The flat action, [N, width].
        steps_left: The steps until the episode's last frame, [N].
        outcome: 1 on a last frame that succeeded, 0 on one that failed for good, and -1 elsewhere.
    """

    output: Any
    action: Any
    steps_left: Any
    outcome: Any


class SuccessReplay(Module):
    """Keeps the demonstrations and the newest experience in variables, which checkpoints hold.

    The actor's encoder is not trained, so a frame is encoded once, and no image is kept.

    Args:
        actor: The network.
        output_size: The width of its head's input.
        capacity: The most frames that it keeps, if those take less than 400 MB.

    Attributes:
        frames: The variables, oldest first.
        demonstrated: The number of leading frames that are never dropped.
    """

    def __init__(self, actor: Actor, output_size: int, capacity: int) -> None:
        super().__init__()
        # A residual keeps a plan beside each frame.
        numbers = output_size + actor.head.chunk_size * actor.head.codec.width
        self._actor, self.capacity = actor, min(capacity, _MAX_NUMBERS // numbers)
        self._output_size = output_size
        self.frames = Frames(
            column("output", output_size),
            column("action", actor.head.codec.width),
            column("steps_left", dtype=tf.int32),
            column("outcome"),
        )
        self.demonstrated = tf.Variable(0, trainable=False, name="demonstrated")

    def stored_parts(self) -> dict[str, Any]:
        return self.frames._asdict() | {"demonstrated": self.demonstrated}

    def add(self, experience: Any) -> Frames:
        """Stores and returns [B, T] frames, whose reward is positive on a step that succeeds."""
        step_type = tf.convert_to_tensor(experience.step_type)
        is_step = ends.is_step(step_type)

        def before(x: tf.Tensor) -> tf.Tensor:
            return tf.concat([tf.zeros_like(x[:, :1]), x[:, :-1]], 1)

        is_cut = tf.range(tf.shape(step_type)[1]) == tf.shape(step_type)[1] - 1
        outcome = tf.where(before(experience.discount == 0), 0.0, -1.0)
        outcome = tf.where(before(experience.reward > 0), 1.0, outcome)
        signature = tf.TensorSpec([None, self._output_size])
        rows = experience.observation, step_type
        output = tf.map_fn(self._encode, rows, parallel_iterations=1, fn_output_signature=signature)
        action = self._actor.head.codec.flatten(experience.action)
        kept = tf.reshape(is_step | before(is_step), [-1])
        output, action, is_last, outcome = (
            tf.boolean_mask(x, kept)
            for x in (
                tf.reshape(output, [-1, self._output_size]),
                action,
                tf.reshape(~is_step | is_cut, [-1]),
                tf.reshape(tf.where(is_step, -1.0, outcome), [-1]),
            )
        )
        added = Frames(output, action, steps_until(is_last), outcome)
        for variable, new in zip(self.frames, added, strict=True):
            self.append(variable, new)
        return added

    def append(self, variable: tf.Variable, new: tf.Tensor) -> None:
        """Adds rows to a variable that has one for each frame, and drops as the frames do."""
        fixed, joined = self.demonstrated, tf.concat([variable, new], 0)
        variable.assign(tf.concat([joined[:fixed], joined[fixed:][fixed - self.capacity :]], 0))

    def chunks(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns those steps' outputs, their chunks of actions, and which of these were taken."""
        frames, ahead = self.frames, tf.range(self._actor.head.chunk_size)
        left = tf.gather(frames.steps_left, rows)[:, None]
        actions = tf.gather(frames.action, rows[:, None] + tf.minimum(ahead, left - 1))
        return tf.gather(frames.output, rows), actions, tf.cast(ahead < left, tf.float32)

    def _encode(self, row: tuple[Any, tf.Tensor]) -> tf.Tensor:
        """Steps through the history of all of a row's frames at once."""
        times, state = tf.range(tf.size(row[1])), None
        for age in reversed(range(self._actor.encoder.max_history or 1)):
            then = tf.maximum(times - age, 0)
            observation, step_type = tf.nest.map_structure(lambda x, t=then: tf.gather(x, t), row)
            output, state = self._actor.unroll(observation, step_type[:, None], state)
        return output


def column(name: str, *shape: int, dtype: tf.DType = tf.float32) -> tf.Variable:
    """Returns an empty variable that takes any number of rows."""
    return tf.Variable(tf.zeros([0, *shape], dtype), False, name=name, shape=[None, *shape])


def in_blocks(function: Callable[[tf.Tensor], tf.Tensor], output: tf.Tensor) -> tf.Tensor:
    """Applies a function to [N, size] in blocks of one size, so that XLA compiles it only once."""
    count = tf.shape(output)[0]
    padded = tf.pad(output, [[0, -count % _ROWS_AT_ONCE], [0, 0]])
    blocks = tf.reshape(padded, [-1, _ROWS_AT_ONCE, output.shape[1]])
    results = tf.map_fn(compiled(function), blocks, parallel_iterations=1)
    return tf.reshape(results, [-1, *results.shape[2:]])[:count]


def repeat(step: Callable[..., Any], batch: Callable[[], Any], steps: Any) -> tf.Tensor:
    """Returns the last loss. Batches are gathered outside XLA, since the replay grows."""
    step = compiled(step)
    return tf.while_loop(
        lambda index, _: index < steps,
        lambda index, _: (index + 1, step(*batch())),
        (tf.constant(0), tf.zeros(())),
        parallel_iterations=1,
    )[1]
