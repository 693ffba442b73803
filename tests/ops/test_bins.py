import numpy as np
import tensorflow as tf

from tfgail.ops import bins, images


def test_values_decode_at_their_bins_centre():
    found = bins.to_bins(tf.constant([-9, -1, -0.01, 0, 2.99, 3, 9]), -1.0, 3.0, 4)
    assert found.numpy().tolist() == [0, 0, 0, 1, 3, 3, 3]
    assert bins.centers(tf.range(4), -1.0, 3.0, 4).numpy().tolist() == [-0.5, 0.5, 1.5, 2.5]
    assert bins.centers(bins.to_bins(tf.constant(2.0), 2.0, 2.0, 4), 2.0, 2.0, 4) == 2


def test_logistic_masses_are_differences_of_the_distribution_function():
    edges = np.array([-np.inf, -0.5, 0, 0.5, np.inf])
    wanted = np.diff(1 / (1 + np.exp(-(edges - 0.3) / 0.2)))
    np.testing.assert_allclose(
        np.exp(bins.logistic_log_mass(tf.range(4), 0.3, 0.2, 4)), wanted, 1e-5
    )
    assert np.isfinite(bins.logistic_log_mass(tf.range(256), 5.0, 0.002, 256)).all()


def test_shifts_repeat_the_edge_and_shrinking_skips_no_pixel():
    image = tf.reshape(tf.range(9.0), [1, 3, 3, 1])
    moved = images.shifted(image, tf.constant([[1, -1]]))[0, ..., 0]
    assert moved.numpy().tolist() == [[1, 2, 2], [1, 2, 2], [4, 5, 5]]
    assert images.resized(tf.one_hot([[0] + [-1] * 7] * 1, 8)[..., None], (1, 1)) == 1 / 64
