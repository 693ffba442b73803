"""A mixture of Gaussians, for experts that do one of several things in the same state."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.networks.heads import ContinuousHead, Twin

_LOWEST_STD = 0.01


class MixtureHead(ContinuousHead):
    """Each component has a weight, and a mean and a deviation for each element.

    The mode is taken to be the heaviest component's mean.
    """

    def __init__(self, spec: Any, components: int) -> None:
        super().__init__(spec)
        if not specs.is_continuous(spec):
            raise UserError("A mixture of Gaussians needs continuous actions.")
        self._shape = (-1, components, 1 + 2 * self.width)
        self.size = components * self._shape[2]
        # Components that start alike would stay alike.
        self._apart = np.linspace(-0.5, 0.5, components, dtype=np.float32)[:, None]

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        logit, mean, spread = self._components(tf.reshape(output, self._shape))
        std = tf.nn.softplus(spread) + _LOWEST_STD
        miss = (self.encode(action)[:, None] - mean) / std
        each = -tf.reduce_sum(miss * miss / 2 + tf.math.log(std * math.sqrt(2 * math.pi)), -1)
        return tf.reduce_logsumexp(tf.nn.log_softmax(logit) + each, -1)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        logit, mean, _ = self._components(tf.reshape(output, self._shape))
        heaviest = tf.one_hot(tf.argmax(logit, -1), self._shape[1])
        return self.decode(tf.reduce_sum(heaviest[..., None] * mean, 1))

    def twin(self, random: np.random.Generator | None) -> Twin:
        def act(output: np.ndarray) -> np.ndarray:
            logit, mean, _ = self._components(output.reshape(self._shape))
            return self.decode_numpy(mean[np.arange(len(mean)), logit.argmax(-1)])

        return act

    def _components(self, output: Any) -> tuple[Any, Any, Any]:
        mean = output[..., 1 : 1 + self.width] + self._apart
        return output[..., 0], mean, output[..., 1 + self.width :]
