"""Small functions that the agents share."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core import ends
from tfgail.core.errors import UserError
from tfgail.ops import replicas

Config = TypeVar("Config")


def config_from(kind: type[Config], arguments: Mapping[str, Any], **others: Any) -> Config:
    """Makes the dataclass `kind` from those of a constructor's `arguments` that are its fields."""
    fields = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: arguments[name] for name in fields if name not in others}, **others)


def step_counter(given: tf.Variable | None) -> tf.Variable:
    """Returns `given` or a new counter, since `TFAgent` would share the global step."""
    if given is not None:
        return given
    return tf.Variable(
        0, dtype=tf.int64, trainable=False, name="train_step", aggregation=replicas.IDENTICAL
    )


def frame_weights(step_type: tf.Tensor, weights: Any) -> tf.Tensor:
    """Returns the caller's weights (a scalar, [B] or [B, T]) on real steps, and 0 on boundaries."""
    real = tf.cast(ends.is_step(step_type), tf.float32)
    if weights is None:
        return real
    weights = tf.cast(weights, tf.float32)
    if weights.shape.rank > real.shape.rank:
        raise UserError(f"weights have shape {weights.shape}, but the experience {real.shape}.")
    return real * weights[(..., *[None] * (real.shape.rank - weights.shape.rank))]


def gather(nest: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda column: tf.gather(column, indices), nest)


def linear_schedule(start: float, end: float, steps: int, step: tf.Tensor) -> tf.Tensor:
    """Returns a value that goes from `start` to `end` in `steps`, and stays there."""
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
