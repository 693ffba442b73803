"""Proper scoring rules, which judge a predicted distribution by one observed outcome."""

import itertools
from collections.abc import Callable, Sequence

import tensorflow as tf


def energy_score(
    samples: Sequence[tf.Tensor],
    outcome: tf.Tensor,
    distance: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """Returns an unbiased estimate of the energy score (Gneiting and Raftery 2007).

    That is the mean distance from a sample to the outcome, less half of the mean distance between
    two samples. Its expectation is lowest for the true distribution, whereas squared error is
    lowest for the mean of the modes. It needs at least two independent `samples`.
    """
    to_outcome = [distance(sample, outcome) for sample in samples]
    between = [distance(*pair) for pair in itertools.combinations(samples, 2)]
    return tf.reduce_mean(to_outcome, 0) - tf.reduce_mean(between, 0) / 2
