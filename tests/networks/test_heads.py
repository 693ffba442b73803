import statistics

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfgail.networks.heads.squashed import SquashedNormalHead
from tfgail.networks.registry import HEADS


def default_head(std):
    return lambda spec: HEADS["normal"](spec, initial_std=std)


SEED = tf.constant([1, 2])


def test_uneven_discrete_actions_have_a_proper_distribution():
    head = default_head(1.0)(BoundedTensorSpec([2], tf.int64, [-1, 0], [0, 2]))
    output = tf.math.log([[1.0, 3, 100, 2, 3, 5]])  # 100 belongs to no action.
    assert np.exp(head.log_prob(output, tf.constant([[0.0, 1]])))[0] == pytest.approx(0.75 * 0.3)
    shares = np.array([0.25, 0.75, 0.2, 0.3, 0.5])
    assert head.entropy(output).numpy()[0] == pytest.approx(-shares @ np.log(shares), rel=1e-5)
    np.testing.assert_array_equal(head.mode(output), [[0, 2]])
    samples = head.sample(tf.tile(output, [20_000, 1]), SEED).numpy()
    found = [np.mean(samples[:, i] == v) for i, v in [(0, -1), (0, 0), (1, 0), (1, 1), (1, 2)]]
    np.testing.assert_allclose(found, shares, atol=0.015)


def test_a_gaussian_lands_on_a_bound_as_often_as_it_says():
    head = default_head(0.5)(BoundedTensorSpec([1], tf.float32, 0, 4))
    output = tf.fill([20_000, 1], 0.75)
    samples = head.sample(output, SEED).numpy()
    tail = 1 - statistics.NormalDist(3.5, 1).cdf(4)
    assert samples.min() >= 0 and samples.max() == 4
    assert np.mean(samples == 4) == pytest.approx(tail, abs=0.015)
    assert np.exp(head.log_prob(output[:1], tf.constant([[9.0]])))[0] == pytest.approx(
        tail, rel=1e-4
    )


def test_unbounded_and_fixed_actions_stay_finite():
    head = default_head(1.0)(BoundedTensorSpec([2], tf.float32, [-np.inf, 3], [np.inf, 3]))
    output = tf.constant([[7.0, 1.0]])
    np.testing.assert_array_equal(head.mode(output), [[7, 3]])
    assert np.isfinite(head.log_prob(output, head.sample(output, SEED))).all()


def test_a_mask_renormalises_the_legal_actions():
    head = default_head(1.0)(BoundedTensorSpec((), tf.int64, 1, 4))
    logits = tf.tile(tf.math.log([[1.0, 90, 3, 6]]), [5000, 1])
    output = head.read(logits, tf.tile([[1, 0, 1, 0]], [5000, 1]))
    np.testing.assert_allclose(head.probabilities(output)[0][0], [0.25, 0, 0.75, 0], atol=1e-6)
    assert set(np.unique(head.sample(output, SEED))) == {1, 3} and head.mode(output)[0, 0] == 3
    entropy = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    np.testing.assert_allclose(head.entropy(output), entropy, 1e-5)


def test_a_dict_actions_likelihood_is_the_product_of_its_parts():
    spec = {
        "grip": BoundedTensorSpec((), tf.int32, 0, 1),
        "move": BoundedTensorSpec([1], tf.float32, -1, 1),
    }
    head, output = default_head(0.5)(spec), tf.constant([[0, np.log(3), 0.1]], tf.float32)
    wanted = np.log(0.75 * statistics.NormalDist(0.1, 0.5).pdf(0.4))
    action = {"grip": tf.constant([1]), "move": tf.constant([[0.4]])}
    np.testing.assert_allclose(head.log_prob(output, head.codec.flatten(action)), wanted, 1e-4)
    parts = head.distribution(output, [1])
    np.testing.assert_allclose(sum(parts[k].log_prob(action[k]) for k in spec), wanted, 1e-4)


def test_a_squashed_normals_density_is_that_of_its_samples():
    head = SquashedNormalHead(BoundedTensorSpec([1], tf.float32, 0, 4))
    output = tf.tile([[0.3, -0.5]], [40_000, 1])
    samples, log_prob = head.sample_with_log_prob(output, SEED)
    np.testing.assert_allclose(head.log_prob(output, samples), log_prob, atol=1e-2)
    density = np.exp(head.distribution(output[:1], [1]).log_prob([[2.5]]))[0]
    assert np.mean(np.abs(samples - 2.5) < 0.1) / 0.2 == pytest.approx(density, rel=0.05)


def test_a_small_initial_standard_deviation_is_honoured_and_can_learn():
    head = default_head(0.005)(BoundedTensorSpec([1], tf.float32, -1, 1))
    output = tf.zeros([20_000, 1])
    assert np.std(head.sample(output, SEED)) == pytest.approx(0.005, rel=0.03)
    with tf.GradientTape() as tape:
        loss = head.loss(output[:1], tf.constant([[0.01]]))
    np.testing.assert_allclose(tape.gradient(loss, head.trainable_variables), 1 - 2**2, 1e-3)
