"""Flow matching along straight paths (Lipman et al. 2023; Liu et al. 2023)."""

from collections.abc import Callable

import tensorflow as tf

# Maps points, [N, D], and their times, [N, 1] or [1, 1], to velocities, [N, D].
Velocity = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def squared_errors(
    velocity: Velocity, data: tf.Tensor, noise: tf.Tensor, time: tf.Tensor
) -> tf.Tensor:
    """Returns the velocity's squared errors, [N, D], on paths from `noise` at 0 to `data` at 1."""
    return tf.square(velocity(noise + time * (data - noise), time) - (data - noise))


def integrate(velocity: Velocity, noise: tf.Tensor, steps: int) -> tf.Tensor:
    """Carries `noise` from time 0 to 1 in equal Euler steps."""
    x = noise
    for step in range(steps):
        x += velocity(x, tf.constant([[step / steps]])) / steps
    return x
