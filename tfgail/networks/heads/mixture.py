"""A mixture of Gaussians, for experts that do one of several things in the same state."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfgail.networks.heads.base import Head, NumpySampler

_MIN_STD = 0.01
tfd = tfp.distributions


class MixtureHead(Head):
    """Each component has a weight, and a mean and a standard deviation for each element.

    The mode is taken to be the mean of the component with the greatest weight.

    Args:
        spec: One continuous array.
        components: The number of Gaussians.
    """

    def __init__(self, spec: Any, components: int) -> None:
        super().__init__(spec)
        self._shape = (-1, components, 1 + 2 * self.codec.width)
        self.size = components * self._shape[2]
        # Components that start alike would stay alike.
        self._offsets = np.linspace(-0.5, 0.5, components, dtype=np.float32)[:, None]

    def stored_parts(self) -> dict[str, Any]:
        return {}

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        logits, means, _ = self._components(tf.reshape(output, self._shape))
        best = tf.one_hot(tf.argmax(logits, -1), self._shape[1])
        return self.codec.from_units(tf.reduce_sum(best[..., None] * means, 1))

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.codec.from_units(self._mixture(output).sample(seed=tf.cast(seed, tf.int32)))

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._mixture(output).log_prob(self.codec.to_units(action))

    def distribution(self, output: tf.Tensor, outer_shape: list[Any]) -> Any:
        """Returns the distribution before clipping."""
        codec, shape = self.codec, [*outer_shape, self._shape[1]]
        logits, means, scales = self._components(tf.reshape(output, self._shape))
        stddevs = codec.radius * (tf.nn.softplus(scales) + _MIN_STD)
        parameters = codec.center + codec.radius * means, stddevs
        normals = tfd.Normal(*(codec.unflatten(x, shape) for x in parameters))
        weights = tfd.Categorical(tf.cast(tf.reshape(logits, shape), normals.dtype))
        return tfd.MixtureSameFamily(weights, tfd.Independent(normals, len(codec.spec.shape)))

    def numpy_sampler(self, random: np.random.Generator | None) -> NumpySampler | None:
        def mode(output: np.ndarray) -> np.ndarray:
            logits, means, _ = self._components(output.reshape(self._shape))
            return self.codec.from_units_numpy(means[np.arange(len(means)), logits.argmax(-1)])

        return mode if random is None else None

    def _mixture(self, output: tf.Tensor) -> Any:
        logits, means, scales = self._components(tf.reshape(output, self._shape))
        normals = tfd.Independent(tfd.Normal(means, tf.nn.softplus(scales) + _MIN_STD), 1)
        return tfd.MixtureSameFamily(tfd.Categorical(logits), normals)

    def _components(self, output: Any) -> tuple[Any, Any, Any]:
        width = self.codec.width
        return output[..., 0], output[..., 1 : 1 + width] + self._offsets, output[..., 1 + width :]
