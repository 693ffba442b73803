import statistics

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfgail.networks.heads import head_for


def test_uneven_discrete_actions_have_a_proper_distribution():
    head = head_for(BoundedTensorSpec([2], tf.int64, [-1, 0], [0, 2]))
    output = tf.math.log([[1.0, 3, 100, 2, 3, 5]])  # 100 belongs to no action.
    assert np.exp(head.log_prob(output, tf.constant([[0, 1]])))[0] == pytest.approx(0.75 * 0.3)
    shares = np.array([0.25, 0.75, 0.2, 0.3, 0.5])
    assert head.entropy(output).numpy()[0] == pytest.approx(-shares @ np.log(shares), rel=1e-5)
    np.testing.assert_array_equal(head.mode(output), [[0, 2]])
    samples = head.sample(tf.tile(output, [20_000, 1])).numpy()
    found = [np.mean(samples[:, i] == v) for i, v in [(0, -1), (0, 0), (1, 0), (1, 1), (1, 2)]]
    np.testing.assert_allclose(found, shares, atol=0.015)


def test_a_gaussian_lands_on_a_bound_as_often_as_it_says():
    head = head_for(BoundedTensorSpec([1], tf.float32, 0, 4), initial_std=0.5)
    output = tf.fill([20_000, 1], 0.75)
    samples = head.sample(output).numpy()
    tail = 1 - statistics.NormalDist(3.5, 1).cdf(4)
    assert samples.min() >= 0 and samples.max() == 4
    assert np.mean(samples == 4) == pytest.approx(tail, abs=0.015)
    assert np.exp(head.log_prob(output[:1], tf.constant([[9.0]])))[0] == pytest.approx(
        tail, rel=1e-4
    )


def test_unbounded_and_fixed_actions_stay_finite():
    head = head_for(BoundedTensorSpec([2], tf.float32, [-np.inf, 3], [np.inf, 3]))
    output = tf.constant([[7.0, 1.0]])
    np.testing.assert_array_equal(head.mode(output), [[7, 3]])
    assert np.isfinite(head.log_prob(output, head.sample(output))).all()
