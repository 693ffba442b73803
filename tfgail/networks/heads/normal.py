"""The clipped normal distribution, which policy-gradient agents and BC use for numbers."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfgail.core import angles
from tfgail.networks.heads.base import Head, NumpySampler
from tfgail.ops import likelihoods

# A deterministic expert would drive a learned standard deviation to 0, and the loss to -infinity.
_MIN_STD = 0.01


class NormalHead(Head):
    """A normal distribution, clipped to the bounds. Its parameters are in the codec's units.

    Args:
        spec: One continuous array.
        initial_std: The standard deviation, which is one variable for each element. With None,
            the network's output holds its logarithm after the means.
        learn_std: Whether that variable is trained. It then stays at or above 0.01, or a tenth of
            an `initial_std` that is below 0.01.
        fitting_std: If given, `loss` trains the mean as if the standard deviation were this, so
            that a shrinking one does not outweigh a prior on the weights. Its value is unchanged.
    """

    weight_prior = True

    def __init__(
        self,
        spec: Any,
        initial_std: float | None,
        *,
        learn_std: bool = True,
        fitting_std: float | None = None,
    ) -> None:
        super().__init__(spec)
        self._fitting_std = fitting_std
        self.size = self.codec.width * (1 if initial_std else 2)
        self._log_std, self._min_log_std = None, math.log(_MIN_STD / 10)
        if initial_std:
            log_std = tf.fill([self.size], math.log(initial_std))
            self._log_std = tf.Variable(log_std, trainable=learn_std, name="log_std")
            lowest = _MIN_STD if initial_std >= _MIN_STD else initial_std / 10
            self._min_log_std = math.log(lowest) if learn_std else -math.inf

    def stored_parts(self) -> dict[str, Any]:
        return {"log_std": self._log_std}

    @property
    def exploration_variables(self) -> list[tf.Variable]:
        return [] if self._log_std is None else [self._log_std]

    def set_std(self, std: Any) -> None:
        if self._log_std is not None:
            self._log_std.assign(tf.fill([self.size], tf.math.log(std)))

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        return self.codec.from_units(self._parameters(output)[0])

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        mean, log_std = self._parameters(output)
        noise = tf.random.stateless_normal(tf.shape(mean), seed)
        return self.codec.from_units(mean + tf.exp(log_std) * noise)

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._log_prob(action, *self._parameters(output))

    def loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        if self._fitting_std is None:
            return super().loss(output, action)
        mean, log_std = self._parameters(output)
        fixed = self._log_prob(action, mean, tf.zeros_like(log_std) + math.log(self._fitting_std))
        learned = self._log_prob(action, tf.stop_gradient(mean), log_std)
        return -learned - (fixed - tf.stop_gradient(fixed))

    def cloning_loss(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        mean, log_std = self._parameters(output)
        return -self._log_prob(action, mean, tf.stop_gradient(log_std))

    def entropy(self, output: tf.Tensor) -> tf.Tensor:
        """Returns the entropy before clipping."""
        each = self._parameters(output)[1] + math.log(2 * math.pi * math.e) / 2
        return tf.broadcast_to(tf.reduce_sum(each, -1), tf.shape(output)[:1])

    def distribution(self, output: tf.Tensor, outer_shape: list[Any]) -> Any:
        """Returns the distribution before clipping."""
        codec, (mean, log_std) = self.codec, self._parameters(output)
        stddev = tf.broadcast_to(codec.radius * tf.exp(log_std), tf.shape(mean))
        parameters = codec.center + codec.radius * mean, stddev
        each = tfp.distributions.Normal(*(codec.unflatten(x, outer_shape) for x in parameters))
        return tfp.distributions.Independent(each, len(codec.spec.shape))

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler | None:
        if self._log_std is None:
            return None
        decode, std = self.codec.from_units_numpy, np.exp(self._log_std.numpy())
        std = np.maximum(std, math.exp(self._min_log_std))
        if random is None:
            return decode
        return lambda x: decode(x + std * random.standard_normal(x.shape, np.float32))

    def _parameters(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = (
            tf.split(output, 2, -1) if self._log_std is None else (output, self._log_std)
        )
        return mean, tf.maximum(log_std, self._min_log_std)

    def _log_prob(self, action: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
        codec = self.codec
        units = codec.to_units(codec.clip(action))
        if codec.goes_round.any():
            units = angles.nearest(units, tf.stop_gradient(mean), 2 * codec.goes_round, tf.floor)
        each = likelihoods.clipped_normal_log_prob(units, mean, log_std, *codec.at_bounds(action))
        return tf.reduce_sum(each, -1)
