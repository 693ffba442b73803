import numpy as np
import pytest
import tensorflow as tf

from tfgail.ops import adversarial


def test_rewards_match_their_formulas():
    logits = np.linspace(-8, 8, 9)
    d = 1 / (1 + np.exp(-logits))
    expected = {"-log(1-D)": -np.log(1 - d), "log(D)": np.log(d), "logit": np.log(d / (1 - d))}
    assert expected.keys() == adversarial.REWARDS.keys()
    for name, form in adversarial.REWARDS.items():
        np.testing.assert_allclose(form(tf.constant(logits, tf.float32)), expected[name], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"), [("-log(1-D)", [0, 1e4]), ("log(D)", [-1e4, 0]), ("logit", [-1e4, 1e4])]
)
def test_rewards_survive_a_certain_discriminator(name, expected):
    np.testing.assert_allclose(adversarial.REWARDS[name](tf.constant([-1e4, 1e4])), expected)


def test_the_loss_is_cross_entropy_with_the_expert_labelled_one():
    on_expert, on_policy = tf.math.log([3.0, 1.0]), tf.math.log([1 / 9, 4.0, 99.0])
    loss = adversarial.discriminator_loss(on_expert, on_policy, tf.constant([3.0, 1.0, 0.0]))
    expert_side = -(np.log(0.75) + np.log(0.5)) / 2
    policy_side = -(3 * np.log(0.9) + np.log(0.2)) / 4
    assert float(loss) == pytest.approx((expert_side + policy_side) / 2)


def test_the_penalty_is_taken_at_the_mixture():
    def half_squared_norm(x):  # Its gradient is x.
        return tf.reduce_sum(x * x, -1) / 2

    expert, policy = tf.constant([[12.0, 0.0]] * 2), tf.constant([[0.0, 16 / 3]] * 2)
    found = adversarial.gradient_penalty(half_squared_norm, expert, policy, tf.constant([0.25, 1]))
    np.testing.assert_allclose(found, [3**2 + 4**2, 12**2], rtol=1e-5)


def test_the_penalty_has_a_gradient_where_the_critic_is_flat():
    slope, x = tf.Variable([0.0, 0.0]), tf.ones([1, 2])
    with tf.GradientTape() as tape:
        penalty = adversarial.gradient_penalty(
            lambda m: tf.reduce_sum(m * slope, -1), x, x, x[:, 0]
        )
    assert np.isfinite(tape.gradient(penalty, slope)).all()


@pytest.mark.parametrize(
    ("expert", "policy", "expected"),
    [(0.02, 0.01, np.log(2)), (0.0, 0.01, -3), (0.01, 0.0, 2), (0.0, 0.0, -3)],
)
def test_the_absorbing_logit_is_the_bounded_log_ratio(expert, policy, expected):
    found = adversarial.absorbing_logit(*map(tf.constant, (expert, policy, -3.0, 2.0)))
    assert float(found) == pytest.approx(expected, abs=1e-5)
