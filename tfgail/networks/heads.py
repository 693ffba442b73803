"""Action distributions. A head reads a network's [N, size] output; actions are [N, *shape]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.errors import UserError
from tfgail.ops import likelihoods

_MOST_CLASSES = 10_000
# A deterministic expert would otherwise drive the deviation to zero and the loss to minus infinity.
_LOWEST_LOG_STD = math.log(0.01)

# From a network's output to flat actions, in NumPy.
Twin = Callable[[np.ndarray], np.ndarray]


class Head(tf.Module):
    """Attributes: `size` is the width of the output it reads, and `width` of a flat action."""

    size: int

    def __init__(self, spec: Any) -> None:
        super().__init__()
        if tf.nest.is_nested(spec):
            raise UserError(
                "This agent's action must be one array. For a dict or tuple, use sequence.gin or "
                "rt1.gin."
            )
        self.shape = tuple(spec.shape)
        self.dtype = spec.dtype
        self.width = specs.size(spec)
        self.low, self.high = (bound.reshape(-1).astype(np.float32) for bound in specs.bounds(spec))

    def as_taken(self, action: tf.Tensor) -> tf.Tensor:
        """Actions as [N, width] floats, clipped as the environment clips them."""
        flat = tf.cast(tf.reshape(action, [-1, self.width]), tf.float32)
        return tf.minimum(tf.maximum(flat, self.low), self.high)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        """Actions as a network's input."""
        raise NotImplementedError

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        raise NotImplementedError

    def cloning_loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """How badly the output fits an expert's actions, [N]. It leaves exploration alone."""
        raise NotImplementedError

    def twin(self, random: np.random.Generator | None) -> Twin:
        """`sample` in NumPy with today's variables, or `mode` if there is no `random`."""
        raise NotImplementedError

    def shaped(self, flat: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(self.as_taken(flat), [-1, *self.shape]), self.dtype)


class CategoricalHead(Head):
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
        index = tf.cast(self.as_taken(action) - self.low, tf.int32)
        return tf.reshape(tf.one_hot(index, self.classes), [-1, self.mask.size])

    def logits(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(output[:, : self.mask.size], [-1, self.width, self.classes]) + self.mask

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._log_probs(output) * self.encode(action), -1)

    def cloning_loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return -self.log_prob(output, action)

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        log_probs = self._log_probs(output)
        return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self.shaped(tf.cast(tf.argmax(self.logits(output), -1), tf.float32) + self.low)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        uniform = tf.random.uniform(tf.shape(output), 1e-20, 1.0, seed=seed)
        return self.mode(output - tf.math.log(-tf.math.log(uniform)))

    def twin(self, random: np.random.Generator | None) -> Twin:
        def act(x: np.ndarray) -> np.ndarray:
            x = x[:, : self.mask.size] if random is None else x + random.gumbel(size=x.shape)
            return (x.reshape(len(x), self.width, -1) + self.mask).argmax(-1) + self.low

        return act

    def _log_probs(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.nn.log_softmax(self.logits(output)), [-1, self.mask.size])


class ContinuousHead(Head):
    """Works in units in which the bounds, where there are two, lie at -1 and 1."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self.size = self.width
        self.centre, self.radius = specs.centre_and_radius(spec)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        return (self.as_taken(action) - self.centre) / self.radius

    def decode(self, units: tf.Tensor) -> tf.Tensor:
        return self.shaped(self.centre + self.radius * units)

    def decode_numpy(self, units: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self.centre + self.radius * units, self.low), self.high)


class GaussianHead(ContinuousHead):
    """A normal distribution clipped to the bounds, with one deviation for each element."""

    def __init__(self, spec: Any, initial_std: float, *, learn_std: bool = True) -> None:
        super().__init__(spec)
        log_std = tf.fill([self.width], math.log(initial_std))
        self._log_std = tf.Variable(log_std, trainable=learn_std, name="log_std")

    @property
    def log_std(self) -> tf.Tensor:
        return tf.maximum(self._log_std, _LOWEST_LOG_STD)

    def set_std(self, std: Any) -> None:
        self._log_std.assign(tf.fill([self.width], tf.math.log(std)))

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._log_prob(output, action, self.log_std)

    def cloning_loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return -self._log_prob(output, action, tf.stop_gradient(self.log_std))

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        """The entropy before clipping."""
        total = tf.reduce_sum(self.log_std + math.log(2 * math.pi * math.e) / 2)
        return tf.fill(tf.shape(output)[:1], total)

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self.decode(output)

    def sample(self, output: tf.Tensor, seed: Any = None) -> tf.Tensor:
        return self.mode(
            output + tf.exp(self.log_std) * tf.random.normal(tf.shape(output), seed=seed)
        )

    def twin(self, random: np.random.Generator | None) -> Twin:
        if random is None:
            return self.decode_numpy
        std = np.exp(self.log_std.numpy())
        return lambda x: self.decode_numpy(x + std * random.standard_normal(x.shape, np.float32))

    def _log_prob(self, output: tf.Tensor, action: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
        flat = self.as_taken(action)
        each = likelihoods.clipped_normal_log_prob(
            self.encode(action), output, log_std, flat <= self.low, flat >= self.high
        )
        return tf.reduce_sum(each, -1)


def head_for(
    spec: Any, initial_std: float = 1.0, *, learn_std: bool = True
) -> CategoricalHead | GaussianHead:
    if not tf.nest.is_nested(spec) and specs.is_continuous(spec):
        return GaussianHead(spec, initial_std, learn_std=learn_std)
    return CategoricalHead(spec)
