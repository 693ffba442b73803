"""The schedules of cloning's learning rate."""

import math
from typing import Any

import tensorflow as tf

_WARMUP_STEPS, _STEPS_TO_HALVE = 100, 2000


def inverse_time(rate: float) -> Any:
    """Falls to a half after 2,000 steps, a third after 4,000, and so on, for runs of any length."""
    return tf.keras.optimizers.schedules.InverseTimeDecay(rate, _STEPS_TO_HALVE, 1.0)


def cosine(rate: float, total_steps: int) -> Any:
    """Falls along a cosine to zero. Its length is the variable `decay_steps`."""
    length = tf.Variable(float(total_steps), trainable=False)
    return tf.keras.optimizers.schedules.CosineDecay(rate, length)


class WarmupCosineDecay(tf.keras.optimizers.schedules.LearningRateSchedule):
    """Rises linearly to `rate`, and falls along a cosine to a fraction of it at `total_steps`."""

    def __init__(self, rate: float, total_steps: int | None, *, final_fraction: float) -> None:
        self._rate, self._final = rate, final_fraction
        self._total_steps = tf.Variable(float(total_steps or math.inf), trainable=False)

    def set_total_steps(self, steps: int) -> None:
        """Changes the length, also in functions that are traced. No checkpoint holds it."""
        self._total_steps.assign(float(steps))

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step, total = tf.cast(step, tf.float32), tf.identity(self._total_steps)
        warmup = tf.minimum((step + 1) / tf.minimum(total / 10, _WARMUP_STEPS), 1.0)
        falling = tf.cos(math.pi * tf.minimum(step / total, 1.0))
        return self._rate * warmup * (1 + self._final + (1 - self._final) * falling) / 2
