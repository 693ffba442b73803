"""Dropout and augmentation."""

import itertools
from typing import Any

import tensorflow as tf

from tfgail.ops import images, replicas


class Noise:
    """The randomness of one training step, which depends only on the seed and the step's number."""

    def __init__(self, seed: int, counter: tf.Variable | None, training: bool) -> None:
        self._seeds, self._counter, self._training = itertools.count(seed), counter, training

    def drop(self, x: tf.Tensor, share: float) -> tf.Tensor:
        if not (self._training and share):
            return x
        return x * tf.cast(self._uniform(tf.shape(x)) >= share, tf.float32) / (1 - share)

    def add(self, x: tf.Tensor, deviation: float) -> tf.Tensor:
        if not (self._training and deviation):
            return x
        return x + deviation * self._draw(tf.random.stateless_normal, tf.shape(x))

    def augment(self, pixels: tf.Tensor, amount: float, frames: int) -> tf.Tensor:
        if not (self._training and amount):
            return pixels
        draws = 2 * self._uniform([tf.shape(pixels)[0] // frames, 1, 3]) - 1
        draws = amount * tf.reshape(tf.tile(draws, [1, frames, 1]), [-1, 3])
        shifts = tf.cast(tf.round(draws[:, :2] * pixels.shape[1:3].as_list()), tf.int32)
        brighter = images.shifted(pixels, shifts) * (1 + draws[:, 2, None, None, None])
        return tf.minimum(brighter, 1.0)

    def _uniform(self, shape: Any) -> tf.Tensor:
        return self._draw(tf.random.stateless_uniform, shape)

    def _draw(self, distribution: Any, shape: Any) -> tf.Tensor:
        return replicas.own_rows(lambda whole: distribution(whole, self._seed()), shape)

    def _seed(self) -> tf.Tensor:
        step = tf.random.uniform((), maxval=2**30) if self._counter is None else self._counter
        return tf.stack([tf.cast(step, tf.int32), next(self._seeds)])
