"""The maths of GAIL (Ho and Ermon 2016).

Throughout, `expert_logit` is the log-odds that a sample is the expert's, and D is its sigmoid.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfgail.ops.moments import weighted_mean

REWARDS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "-log(1-D)": tf.nn.softplus,
    "log(D)": lambda expert_logit: -tf.nn.softplus(-expert_logit),
    "logit": tf.identity,
}


def discriminator_loss(
    on_expert: tf.Tensor, on_policy: tf.Tensor, policy_weights: tf.Tensor
) -> tf.Tensor:
    """Returns the binary cross-entropy of expert logits ([N] each); both sides count equally."""
    expert_loss = tf.reduce_mean(tf.nn.softplus(-on_expert))
    return (expert_loss + weighted_mean(tf.nn.softplus(on_policy), policy_weights)) / 2


def gradient_penalty(
    critic: Callable[[Any], tf.Tensor], expert: Any, policy: Any, expert_fraction: tf.Tensor
) -> tf.Tensor:
    """Returns |gradient|^2, [N], at mixtures of two nests of [N, ...] samples.

    Centred on zero, it lets the discriminator go flat once the two sides agree. Centred on one, it
    would go on rewarding the policy for some arbitrary direction. Integers cannot be mixed, and
    come from the side with the greater fraction.
    """

    def mix(ours: tf.Tensor, theirs: tf.Tensor) -> tf.Tensor:
        fraction = tf.reshape(expert_fraction, [-1] + [1] * (ours.shape.rank - 1))
        if not ours.dtype.is_floating:
            return tf.where(fraction > 0.5, theirs, ours)
        return ours + tf.cast(fraction, ours.dtype) * (theirs - ours)

    mixture = tf.nest.map_structure(mix, policy, expert)
    floats = [part for part in tf.nest.flatten(mixture) if part.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        output = critic(mixture)
    total = tf.zeros_like(expert_fraction)
    for slope in tape.gradient(output, floats, unconnected_gradients=tf.UnconnectedGradients.ZERO):
        total += tf.cast(
            tf.reduce_sum(tf.square(slope), list(range(1, slope.shape.rank))), tf.float32
        )
    return total


def absorbing_logit(
    expert_rate: tf.Tensor, policy_rate: tf.Tensor, lowest: tf.Tensor, highest: tf.Tensor
) -> tf.Tensor:
    """Returns the best expert logit for the absorbing state (Kostrikov et al. 2019).

    That state is a single point, so the ideal discriminator is known there: the log-ratio of
    the two sides' terminations per step. It is held between the `lowest` and `highest` logits of
    real states, since it is infinite when one side never terminates.
    """
    ratio = tf.math.log(expert_rate + 1e-30) - tf.math.log(policy_rate + 1e-12)
    return tf.clip_by_value(ratio, lowest, highest)
