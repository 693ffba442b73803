"""Returns of a task that pays only at its end. Each argument is [N], for episodes laid end to end.

`steps_left` is 0 on an episode's last frame, whose value is its outcome or, after a time limit, an
estimate.
"""

import tensorflow as tf

_NEGLIGIBLE = 1e-7
# A new critic expects little, since a recording that is cut short is bootstrapped from it.
PRIOR_LOGIT = -2.0


def steps_until(is_last: tf.Tensor) -> tf.Tensor:
    """Returns each frame's `steps_left`. The very last frame must be marked too."""
    lasts, frames = tf.cast(tf.where(is_last)[:, 0], tf.int32), tf.range(tf.size(is_last))
    return tf.gather(lasts, tf.searchsorted(lasts, frames)) - frames


def lambda_returns(
    values: tf.Tensor, steps_left: tf.Tensor, gamma: float, lambda_value: float | tf.Tensor
) -> tf.Tensor:
    """Returns G[t] = gamma (lambda G[t + 1] + (1 - lambda) values[t + 1]), or the last value.

    Each pass doubles the number of steps that it has summed, so there is no loop over the frames.
    """
    is_step = steps_left > 0
    summed = tf.where(is_step, gamma * (1 - lambda_value) * tf.roll(values, -1, 0), values)
    rest = tf.where(is_step, gamma * lambda_value, 0.0)
    return tf.while_loop(
        lambda _, rest, span: tf.reduce_max(rest) > _NEGLIGIBLE,
        lambda summed, rest, span: (
            summed + rest * tf.roll(summed, -span, 0),
            rest * tf.roll(rest, -span, 0),
            2 * span,
        ),
        (summed, rest, tf.constant(1)),
    )[0]


def chunk_returns(
    values: tf.Tensor, steps_left: tf.Tensor, gamma: float, lambda_value: float, steps: int
) -> tf.Tensor:
    """Returns the lambda return that first follows the episode for `steps`, or to its end."""
    returns = lambda_returns(values, steps_left, gamma, lambda_value)
    taken = tf.minimum(steps_left, steps)
    later = lambda_value * returns + (1 - lambda_value) * values
    return gamma ** tf.cast(taken, tf.float32) * tf.gather(later, tf.range(tf.size(taken)) + taken)
