import numpy as np
import pytest
import tensorflow as tf

from tfgail.ops import flow
from tfgail.ops.scoring import energy_score


def test_the_error_is_of_the_velocity_on_the_straight_path():
    data, noise, time = tf.constant([[3.0]]), tf.constant([[1.0]]), tf.constant([[0.25]])
    # The point is 1.5, the field gives 1.5 + 0.25 there, and the path's velocity is 2.
    assert flow.squared_errors(lambda x, t: x + t, data, noise, time) == 0.25**2


def test_the_exact_field_between_two_normals_carries_one_onto_the_other():
    mean, stddev, noise = 3.0, 0.5, tf.constant([[-1.0], [0.0], [2.0]])

    def velocity(x, t):
        variance = (1 - t) ** 2 + (t * stddev) ** 2
        return mean + (t * stddev**2 - (1 - t)) / variance * (x - t * mean)

    np.testing.assert_allclose(
        flow.integrate(velocity, noise, 200), mean + stddev * noise, atol=0.02
    )


def test_the_energy_score_prefers_both_modes_where_squared_error_prefers_their_mean():
    random = np.random.default_rng(0)
    outcome, *samples = random.choice([-1.0, 1.0], (5, 20_000))

    def score(samples):
        return np.mean(energy_score(samples, outcome, lambda a, b: np.abs(a - b)))

    assert score(samples) == pytest.approx(0.5, abs=0.02)  # E|X - Y| = 1, less half of that
    assert score([0 * outcome] * 2) == 1
    assert score([1 + 0 * outcome] * 2) == pytest.approx(1, abs=0.02)
