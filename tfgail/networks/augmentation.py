"""Dropout and augmentation."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.ops import images, replicas


class Augmentation:
    """The random changes of one training step. Outside of training it changes nothing.

    They depend only on `seed` and the step `counter`. Keras' layers keep a random state of their
    own, with which a resumed or replicated run would not repeat.
    """

    def __init__(self, seed: int, counter: tf.Variable | None, training: bool) -> None:
        self._seeds, self._counter, self._training = itertools.count(seed), counter, training

    def fork(self) -> Callable[[], "Augmentation"]:
        """Returns a function that makes augmentations whose draws equal each other's."""
        seed = next(self._seeds) + 2**20
        return lambda: Augmentation(seed, self._counter, self._training)

    def seed(self) -> tf.Tensor:
        """Returns a seed for `tf.random.stateless_*`. Outside of training it is always the same."""
        if not self._training:
            return tf.constant([0, 0])
        step = tf.random.uniform((), maxval=2**30) if self._counter is None else self._counter
        return tf.stack([tf.cast(step, tf.int32), next(self._seeds)])

    def dropout(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        if not (self._training and rate):
            return x
        return x * tf.cast(self._uniform(tf.shape(x)) >= rate, tf.float32) / (1 - rate)

    def add_noise(self, x: tf.Tensor, stddev: Any) -> tf.Tensor:
        if not (self._training and np.any(stddev)):
            return x
        return x + stddev * self._draw(tf.random.stateless_normal, tf.shape(x))

    def jitter(self, pixels: tf.Tensor, fraction: float, frames: int) -> tf.Tensor:
        """Shifts and brightens images by up to `fraction`, alike for each window of `frames`."""
        if not (self._training and fraction):
            return pixels
        draws = 2 * self._uniform([tf.shape(pixels)[0] // frames, 1, 3]) - 1
        draws = fraction * tf.reshape(tf.tile(draws, [1, frames, 1]), [-1, 3])
        shifts = tf.cast(tf.round(draws[:, :2] * pixels.shape[1:3].as_list()), tf.int32)
        brighter = images.shifted(pixels, shifts) * (1 + draws[:, 2, None, None, None])
        return tf.minimum(brighter, 1.0)

    def _uniform(self, shape: Any) -> tf.Tensor:
        return self._draw(tf.random.stateless_uniform, shape)

    def _draw(self, distribution: Any, shape: Any) -> tf.Tensor:
        return replicas.own_rows(lambda whole: distribution(whole, self.seed()), shape)
