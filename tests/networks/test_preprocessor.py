import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.specs import BoundedTensorSpec

from tfgail.networks.normalizer import Normalizer
from tfgail.networks.preprocessor import Preprocessor


@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(0, 999))
def test_running_moments_equal_those_of_all_the_data(sizes, seed):
    random = np.random.default_rng(seed)
    values, weights = random.normal(50, 3, (sum(sizes), 2)), random.uniform(0.1, 2, sum(sizes))
    normalizer = Normalizer([2])
    for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]):
        normalizer.update(values[part], weights[part])
    mean = np.average(values, 0, weights)
    np.testing.assert_allclose(normalizer.mean, mean, rtol=1e-5)
    np.testing.assert_allclose(
        normalizer.variance, np.average((values - mean) ** 2, 0, weights), rtol=1e-3, atol=1e-6
    )


def test_a_constant_column_stays_tame_when_it_moves():
    preprocessor = Preprocessor(tf.TensorSpec([3]))
    preprocessor.update(np.float32([[1000.1, 0, -1], [1000.1, 0, 1]] * 500))
    np.testing.assert_allclose(
        preprocessor(np.float32([[1001.1, -2, 500]])).vector, [[1, -2, 10]], atol=1e-3
    )


def test_categories_are_one_hot_beside_numbers():
    preprocessor = Preprocessor(
        {"a": BoundedTensorSpec((), tf.int64, 5, 7), "b": tf.TensorSpec([1, 1])}
    )
    found = preprocessor({"a": np.array([[7, 5]]), "b": np.float32([[[[2]], [[3]]]])})
    np.testing.assert_array_equal(found.vector, [[2, 0, 0, 1], [3, 1, 0, 0]])
