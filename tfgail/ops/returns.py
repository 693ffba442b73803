"""Discounted sums along the time axis. Every argument is [B, T] unless it says otherwise."""

import tensorflow as tf


def advantages(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    ends: tf.Tensor,
    values: tf.Tensor,
    lambda_value: float,
) -> tf.Tensor:
    """Returns generalised advantage estimates (Schulman et al. 2016).

    Args:
        rewards: The reward of each step.
        discounts: The weight of the next value: 0 at a termination, gamma at a time limit.
        ends: True where an episode's last step is; nothing later flows back past it.
        values: [B, T + 1], so that each step has the value of the observation it led to.
        lambda_value: The trade between bias (0) and variance (1).
    """
    errors = rewards + discounts * values[:, 1:] - values[:, :-1]
    carried = tf.where(ends, 0.0, discounts * lambda_value)
    return tf.transpose(
        tf.scan(
            lambda later, step: step[0] + step[1] * later,
            (tf.transpose(errors), tf.transpose(carried)),
            initializer=tf.zeros_like(values[:, 0]),
            reverse=True,
        )
    )


def returns_so_far(
    rewards: tf.Tensor, restarts: tf.Tensor, gamma: float, initial: tf.Tensor
) -> tf.Tensor:
    """Returns R[t] = gamma R[t - 1] + r[t], from `initial` ([B]) and from 0 at each restart."""
    kept = tf.where(restarts, 0.0, tf.constant(gamma, tf.float32))
    return tf.transpose(
        tf.scan(
            lambda earlier, step: step[0] + step[1] * earlier,
            (tf.transpose(rewards), tf.transpose(kept)),
            initializer=initial,
        )
    )


def n_step(
    rewards: tf.Tensor, discounts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Sums each row's rewards up to its first episode end; the arguments are as in `advantages`.

    Returns:
        The discounted sum, the weight of the value to bootstrap from, and the number of steps
        summed, which is the index of that value's frame. Each is [B].
    """
    counted = tf.cumsum(tf.cast(ends, tf.int32), 1, exclusive=True) == 0
    discounts = tf.where(counted, discounts, 1.0)
    factors = tf.math.cumprod(discounts, 1, exclusive=True)
    total = tf.reduce_sum(tf.where(counted, factors * rewards, 0.0), 1)
    return total, tf.reduce_prod(discounts, 1), tf.reduce_sum(tf.cast(counted, tf.int32), 1)
