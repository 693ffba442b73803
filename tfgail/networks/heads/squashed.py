"""Heads that squash their output into the bounds with tanh, for DDPG and SAC."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.utils import SquashToSpecNormal

from tfgail.networks.heads.base import Head, NumpySampler
from tfgail.ops import likelihoods

_LOG_STD_RANGE = (-5.0, 1.0)
# Scales the squared error like a normal log-likelihood with a standard deviation of 0.1.
_CLONING_SCALE = 50.0
# The inverse of tanh is infinite on the bounds.
_MAX_UNITS = 1 - 1e-6


class TanhHead(Head):
    """A deterministic action for one continuous array with finite bounds."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self.size = self.codec.width

    def stored_parts(self) -> dict[str, Any]:
        return {}

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self.codec.from_units(self._units(output))

    def loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        errors = self._units(output) - self.codec.to_units(action)
        return _CLONING_SCALE * tf.reduce_sum(tf.square(errors), -1)

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler:
        return lambda x: self.codec.from_units_numpy(np.tanh(x[:, : self.codec.width]))

    def _units(self, output: tf.Tensor) -> tf.Tensor:
        return tf.tanh(output[:, : self.codec.width])


class SquashedNormalHead(TanhHead):
    """The tanh of a normal variable, whose mean and log standard deviation are both outputs."""

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self.size = 2 * self.codec.width

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.sample_with_log_prob(output, seed)[0]

    def sample_with_log_prob(
        self, output: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = self._parameters(output)
        noise = tf.random.stateless_normal(tf.shape(mean), seed)
        units, log_prob = likelihoods.squashed_normal(mean, log_std, noise)
        return self.codec.from_units(units), log_prob

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        mean, log_std = self._parameters(output)
        raw = tf.atanh(tf.clip_by_value(self.codec.to_units(action), -_MAX_UNITS, _MAX_UNITS))
        return likelihoods.squashed_normal(mean, log_std, (raw - mean) * tf.exp(-log_std))[1]

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        """Returns the entropy before squashing, since that after it has no closed form."""
        return tf.reduce_sum(self._parameters(output)[1] + math.log(2 * math.pi * math.e) / 2, -1)

    def distribution(self, output: tf.Tensor, outer_shape: list[Any]) -> Any:
        codec, (mean, log_std) = self.codec, self._parameters(output)
        parameters = (codec.unflatten(x, outer_shape) for x in (mean, tf.exp(log_std)))
        each = SquashToSpecNormal(tfp.distributions.Normal(*parameters), codec.spec)
        return tfp.distributions.Independent(each, len(codec.spec.shape))

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler:
        greedy, width = super().numpy_sampler(None), self.codec.width
        if random is None:
            return greedy

        def sample(x: np.ndarray) -> np.ndarray:
            std = np.exp(x[:, width:].clip(*_LOG_STD_RANGE))
            return greedy(x[:, :width] + std * random.standard_normal(std.shape, np.float32))

        return sample

    def _parameters(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(output, 2, -1)
        return mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)
