"""Action distributions. A head reads a network's [N, size] output; actions are [N, *shape]."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.ops import likelihoods

_MOST_CLASSES = 10_000
# A deterministic expert would otherwise drive the deviation to zero and the loss to minus infinity.
_LOWEST_LOG_STD = math.log(0.01)


class _Head(tf.Module):
    def __init__(self, spec: Any) -> None:
        super().__init__()
        self.shape = tuple(spec.shape)
        self.dtype = spec.dtype
        self.width = specs.size(spec)
        self.low, self.high = (bound.reshape(-1).astype(np.float32) for bound in specs.bounds(spec))

    def as_taken(self, action: tf.Tensor) -> tf.Tensor:
        """Actions as [N, width] floats, clipped as the environment clips them."""
        flat = tf.cast(tf.reshape(action, [-1, self.width]), tf.float32)
        return tf.minimum(tf.maximum(flat, self.low), self.high)

    def _shaped(self, flat: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(self.as_taken(flat), [-1, *self.shape]), self.dtype)


class CategoricalHead(_Head):
    """An independent choice for each element of a discrete action."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        counts = self.high - self.low + 1
        if counts.max() > _MOST_CLASSES:
            raise UserError(f"A discrete action needs bounds with at most {_MOST_CLASSES} values.")
        self.classes = int(counts.max())
        self.size = self.width * self.classes
        # Elements with fewer choices than the widest never pick the rest.
        self.mask = np.where(np.arange(self.classes) < counts[:, None], 0, -1e9).astype(np.float32)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        """Actions as one-hot features, [N, size]."""
        index = tf.cast(self.as_taken(action) - self.low, tf.int32)
        return tf.reshape(tf.one_hot(index, self.classes), [-1, self.size])

    def log_prob(self, output: tf.Tensor, action: tf.Tensor, *, fit_std: bool = True) -> tf.Tensor:
        return tf.reduce_sum(self._log_probs(output) * self.encode(action), -1)

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_probs(output)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self._shaped(tf.cast(tf.argmax(self.logits(output), -1), tf.float32) + self.low)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        uniform = tf.random.uniform(tf.shape(output), 1e-20, 1.0, seed=seed)
        return self.mode(output - tf.math.log(-tf.math.log(uniform)))

    def logits(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(output, [-1, self.width, self.classes]) + self.mask

    def _log_probs(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.nn.log_softmax(self.logits(output)), [-1, self.size])


class GaussianHead(_Head):
    """A normal distribution clipped to the bounds, with one learned deviation for each element.

    Outputs and deviations are in units of half the action's range.
    """

    def __init__(self, spec: Any, initial_std: float) -> None:
        super().__init__(spec)
        self.size = self.width
        self.centre, self.radius = specs.centre_and_radius(spec)
        self._log_std = tf.Variable(tf.fill([self.width], math.log(initial_std)), name="log_std")

    @property
    def log_std(self) -> tf.Tensor:
        return tf.maximum(self._log_std, _LOWEST_LOG_STD)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        """Actions as features, [N, size]."""
        return (self.as_taken(action) - self.centre) / self.radius

    def log_prob(self, output: tf.Tensor, action: tf.Tensor, *, fit_std: bool = True) -> tf.Tensor:
        """Without `fit_std`, no gradient reaches the deviation."""
        flat = self.as_taken(action)
        log_std = self.log_std if fit_std else tf.stop_gradient(self.log_std)
        each = likelihoods.clipped_normal_log_prob(
            self.encode(action), output, log_std, flat <= self.low, flat >= self.high
        )
        return tf.reduce_sum(each, -1)

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        """The entropy before clipping."""
        total = tf.reduce_sum(self.log_std + math.log(2 * math.pi * math.e) / 2)
        return tf.fill(tf.shape(output)[:1], total)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self._shaped(self.centre + self.radius * output)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        return self.mode(
            output + tf.exp(self.log_std) * tf.random.normal(tf.shape(output), seed=seed)
        )


def head_for(spec: Any, initial_std: float = 1.0) -> CategoricalHead | GaussianHead:
    if tf.nest.is_nested(spec):
        raise UserError(f"The action must be one array, not a dict or tuple; its spec is {spec}.")
    return GaussianHead(spec, initial_std) if specs.is_continuous(spec) else CategoricalHead(spec)
