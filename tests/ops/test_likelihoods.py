import math
import statistics

import numpy as np
import pytest
import tensorflow as tf

from tfgail.ops import likelihoods


def test_log_normal_cdf_holds_in_both_tails():
    points = [-30.0, -10.0, -6.01, -5.99, -1.0, 0.0, 2.0, 30.0]
    x = tf.constant(points)
    with tf.GradientTape() as tape:
        tape.watch(x)
        found = likelihoods.log_normal_cdf(x)
    cdf = np.array([math.erfc(-p / math.sqrt(2)) / 2 for p in points])
    density = np.array([statistics.NormalDist().pdf(p) for p in points])
    np.testing.assert_allclose(found, np.log(cdf), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(tape.gradient(found, x), density / cdf, rtol=1e-3, atol=1e-6)


def test_a_clipped_normal_gives_each_bound_its_tail():
    normal, value = statistics.NormalDist(0.3, 0.5), tf.constant([-1.0, 0.1, 1.0])
    found = likelihoods.clipped_normal_log_prob(value, 0.3, math.log(0.5), value <= -1, value >= 1)
    expected = [normal.cdf(-1), normal.pdf(0.1), 1 - normal.cdf(1)]
    np.testing.assert_allclose(np.exp(found), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [(1.1, 2, -2.2), (1.5, 2, -2.4), (0.5, 2, -1.0), (1.5, -2, 3.0), (0.5, -2, 1.6)],
)
def test_the_surrogate_is_pessimistic(ratio, advantage, expected):
    found = likelihoods.clipped_surrogate_loss(tf.math.log(ratio), float(advantage), 0.2)
    assert float(found) == pytest.approx(expected, rel=1e-5)


def test_the_kl_estimate_is_unbiased():
    old, new = np.array([0.2, 0.3, 0.5]), np.array([0.5, 0.4, 0.1])
    estimates = likelihoods.kl_estimate(tf.constant(np.log(new / old), tf.float32))
    assert old @ estimates.numpy() == pytest.approx(old @ np.log(old / new), rel=1e-5)


def test_a_squashed_normals_density_is_the_slope_of_its_distribution():
    mean, log_std = tf.constant([[0.3]]), tf.math.log([[0.5]])
    action, log_density = likelihoods.squashed_normal(mean, log_std, tf.constant([[1.2]]))
    assert action.numpy().item() == pytest.approx(math.tanh(0.9))
    below, above = (
        statistics.NormalDist(0.3, 0.5).cdf(math.atanh(math.tanh(0.9) + d)) for d in (-1e-5, 1e-5)
    )
    assert np.exp(log_density).item() == pytest.approx((above - below) / 2e-5, rel=1e-4)
    assert np.isfinite(likelihoods.squashed_normal(mean + 100, log_std, mean)[1]).all()
