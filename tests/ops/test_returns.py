import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfgail.ops import returns


def advantages(rewards, discounts, ends, values, lam):
    floats = [tf.constant(x, tf.float32) for x in (rewards, discounts, values)]
    return returns.advantages(floats[0], floats[1], tf.constant(ends), floats[2], lam).numpy()


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    rewards, values, ends = [[1, 2, 50]] * 2, [[3, 4, 10, 70]] * 2, [[False, True, False]] * 2
    found = advantages(rewards, [[0.5, 0.5, 0.5], [0.5, 0, 0.5]], ends, values, 1.0)
    np.testing.assert_allclose(found[0, :2], [1 + 0.5 * 2 + 0.25 * 10 - 3, 2 + 0.5 * 10 - 4])
    np.testing.assert_allclose(found[1, :2], [1 + 0.5 * 2 - 3, 2 - 4])


@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([0.0, 0.3, 0.95, 1.0]))
def test_gae_is_the_lambda_mixture_of_n_step_returns(seed, steps, lam):
    random = np.random.default_rng(seed)
    rewards, values = random.normal(size=steps), random.normal(size=steps + 1)
    ends = random.random(steps) < 0.3
    discounts = 0.9 * ~(ends & (random.random(steps) < 0.5))

    def n_step(start, stop):
        weights = np.cumprod([1, *discounts[start:stop]])
        return weights @ [*rewards[start:stop], values[stop]]

    expected = []
    for t in range(steps):
        stop = next((i + 1 for i in range(t, steps) if ends[i]), steps)
        shorter = sum((1 - lam) * lam ** (s - t - 1) * n_step(t, s) for s in range(t + 1, stop))
        expected.append(shorter + lam ** (stop - t - 1) * n_step(t, stop) - values[t])
    found = advantages([rewards], [discounts], [list(map(bool, ends))], [values], lam)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_returns_so_far_carry_on_and_restart():
    found = returns.returns_so_far(
        tf.constant([[1.0, 2, 3, 4]]),
        tf.constant([[False, False, True, False]]),
        0.5,
        tf.constant([8.0]),
    )
    np.testing.assert_allclose(found, [[5, 4.5, 3, 5.5]])


def test_n_step_returns_stop_at_an_episodes_end():
    total, weight, steps = returns.n_step(
        tf.constant([[1.0, 2, 4], [1, 2, 99], [1, 2, 99]]),
        tf.constant([[0.5, 0.5, 0.5], [0.5, 0.5, 0.5], [0.5, 0, 0.5]]),
        tf.constant([[False] * 3, [False, True, False], [False, True, False]]),
    )
    np.testing.assert_allclose([total, weight, steps], [[3, 2, 2], [0.125, 0.25, 0], [3, 2, 2]])
