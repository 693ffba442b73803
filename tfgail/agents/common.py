"""Small parts that the agents share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.ops.replicas import ALIKE


class RandomStream(tf.Module):
    """Random numbers that start from TensorFlow's global seed and continue from a checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        key = tf.random.uniform([2], maxval=2**30, dtype=tf.int64)
        self._key = tf.Variable(key, trainable=False, name="random_key")

    def uniform(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self._next())

    def normal(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self._next())

    def indices(self, shape: Any, count: Any) -> tf.Tensor:
        """Draws from range(count), with replacement."""
        return tf.random.stateless_uniform(shape, self._next(), 0, count, tf.int32)

    def minibatches(self, count: tf.Tensor, size: int, epochs: int) -> tf.Tensor:
        """Rows of indices that cover range(count) once an epoch; a short last row wraps round."""
        width = tf.minimum(size, count)
        positions = tf.range((count + width - 1) // width * width) % count
        orders = [
            tf.random.experimental.stateless_shuffle(tf.range(count), self._next())
            for _ in range(epochs)
        ]
        return tf.reshape(tf.gather(tf.stack(orders), positions, axis=1), [-1, width])

    def _next(self) -> tf.Tensor:
        return tf.identity(self._key.assign_add([0, 1]))


def step_counter(given: tf.Variable | None) -> tf.Variable:
    """An agent's own counter; left to itself, `TFAgent` would share the global one."""
    if given is not None:
        return given
    return tf.Variable(0, dtype=tf.int64, trainable=False, name="train_step", aggregation=ALIKE)


def arguments_of(factory: Callable[..., Any]) -> set[str]:
    """Those that it names. Gin and Keras hide a class's signature, but not its constructor's."""
    target = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    return set(inspect.signature(target).parameters)


def frame_weights(step_type: tf.Tensor, weights: Any) -> tf.Tensor:
    """The caller's weights (a scalar, [B] or [B, T]) on real steps, and 0 on boundaries."""
    real = tf.cast(ends.is_step(step_type), tf.float32)
    if weights is None:
        return real
    weights = tf.cast(weights, tf.float32)
    if weights.shape.rank > real.shape.rank:
        raise UserError(f"weights have shape {weights.shape}, but the experience {real.shape}.")
    return real * weights[(..., *[None] * (real.shape.rank - weights.shape.rank))]


def take(nest: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda column: tf.gather(column, indices), nest)


def assign(variables: Sequence[tf.Variable], values: Sequence[Any], share: float = 1.0) -> None:
    """Moves each variable `share` of the way to its value."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value if share == 1 else variable + share * (value - variable))


def linear_schedule(start: float, end: float, steps: int, step: tf.Tensor) -> tf.Tensor:
    """Goes from `start` to `end` in `steps`, and stays there."""
    return start + (end - start) * tf.minimum(tf.cast(step, tf.float32) / steps, 1.0)


def check_time_axis(agent: Any, experience: Any, length: int | None = None) -> None:
    """Refuses experience that is not a `Trajectory` of [B, length] frames, or of at least 2."""
    shape = tf.TensorShape(
        experience.step_type.shape if isinstance(experience, Trajectory) else None
    )
    if shape.rank != 2 or shape[1] in (0, 1) or (length and shape[1] not in (length, None)):
        raise UserError(
            f"{type(agent).__name__} takes a Trajectory of shape [B, {length or 'T >= 2'}], "
            f"not a {type(experience).__name__} of shape {shape}."
        )
