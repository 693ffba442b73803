"""Log-likelihoods and policy losses, for each sample.

TensorFlow Probability's forms of these take longer to compile.
"""

import math

import tensorflow as tf

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def log_normal_cdf(x: tf.Tensor) -> tf.Tensor:
    """Returns log P(N(0, 1) < x), with a finite value and gradient far into the lower tail."""
    near, far = tf.maximum(x, -6.0), tf.minimum(x, -6.0)
    inverse = 1 / tf.square(far)
    series = tf.math.log((1 - inverse + 3 * tf.square(inverse)) / -far)
    return tf.where(
        x > -6.0,
        tf.math.log(tf.math.erfc(-near / math.sqrt(2)) / 2),
        series - tf.square(far) / 2 - _LOG_SQRT_2PI,
    )


def clipped_normal_log_prob(
    value: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor, at_low: tf.Tensor, at_high: tf.Tensor
) -> tf.Tensor:
    """Returns the log-likelihood of a normal sample that was clipped (Fujita and Maeda 2018).

    A value on a bound stands for the whole tail beyond it. All arguments broadcast.
    """
    z = (value - mean) * tf.exp(-log_std)
    inside = -tf.square(z) / 2 - log_std - _LOG_SQRT_2PI
    return tf.where(at_low | at_high, log_normal_cdf(tf.where(at_high, -z, z)), inside)


def clipped_surrogate_loss(log_ratio: tf.Tensor, advantage: tf.Tensor, clip: float) -> tf.Tensor:
    """Returns PPO's objective, negated (Schulman et al. 2017)."""
    ratio = tf.exp(tf.minimum(log_ratio, 10.0))
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def kl_estimate(log_ratio: tf.Tensor) -> tf.Tensor:
    """Estimates KL(old, new) from log(new / old) under old, without bias or negative values."""
    return tf.math.expm1(tf.minimum(log_ratio, 10.0)) - log_ratio


def squashed_normal(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns tanh(mean + std * noise), [N, D], and its log-density (Haarnoja et al. 2018)."""
    raw = mean + tf.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))  # log(1 - tanh^2), stably
    each = -tf.square(noise) / 2 - log_std - _LOG_SQRT_2PI - log_slope
    return tf.tanh(raw), tf.reduce_sum(each, -1)
