"""Continuous actions as a choice among bins of equal width (Brohan et al. 2022)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.networks.heads.base import Head
from tfgail.ops import bins as binning


class BinsHead(Head):
    """An independent choice of a bin for each element. A bin is decoded at its centre.

    Args:
        spec: One continuous array.
        low: The lower edge of each element's first bin.
        high: The upper edge of each element's last bin.
        bins: The number of bins for each element.
        mixtures: If given, the bins' probabilities come from a mixture of this many logistic
            distributions, and otherwise from a logit for each bin.
    """

    def __init__(
        self, spec: Any, low: np.ndarray, high: np.ndarray, bins: int, mixtures: int | None
    ) -> None:
        super().__init__(spec)
        self._bins, self._mixtures = bins, mixtures
        self._low, self._high = low.astype(np.float32), high.astype(np.float32)
        self._shape = (-1, self.codec.width, 3 * mixtures if mixtures else bins)
        self.size = self._shape[1] * self._shape[2]

    def stored_parts(self) -> dict[str, Any]:
        return {}

    def mode(self, output: tf.Tensor) -> tf.Tensor:
        if not self._mixtures:
            return self._centers(tf.argmax(tf.reshape(output, self._shape), -1))
        logits, means, scales = self._components(output)
        densest = tf.one_hot(tf.argmax(logits - tf.math.log(scales), -1), self._mixtures)
        mean = tf.reduce_sum(densest * means, -1)
        return self._centers(binning.to_bins(mean, -1.0, 1.0, self._bins))

    def sample(self, output: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        logits = tf.reshape(output, self._shape)
        if self._mixtures:
            every_bin = tf.range(self._bins)[:, None, None, None]
            logits = tf.transpose(self._mixture_log_mass(output, every_bin), [1, 2, 0])
        uniform = tf.random.stateless_uniform(tf.shape(logits), seed, 1e-20, 1.0)
        return self._centers(tf.argmax(logits - tf.math.log(-tf.math.log(uniform)), -1))

    def log_prob(self, output: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        bins = binning.to_bins(self.codec.unwrapped(action), *self._edges, self._bins)
        if self._mixtures:
            return tf.reduce_sum(self._mixture_log_mass(output, bins[..., None]), -1)
        logits = tf.reshape(output, self._shape)
        return -tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(bins, logits), -1)

    def _centers(self, bins: tf.Tensor) -> tf.Tensor:
        centers = binning.centers(bins, *self._edges, self._bins)
        return self.codec.clip(centers) if self.codec.has_angles else centers

    @property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """An angle's bins cover its demonstrated arc, which may pass the end of its range."""
        codec, is_angle = self.codec, self.codec.periods > 0
        low = np.where(is_angle, codec.center - codec.radius, self._low)
        return low, np.where(is_angle, codec.center + codec.radius, self._high)

    def _mixture_log_mass(self, output: tf.Tensor, bins: tf.Tensor) -> tf.Tensor:
        logits, means, scales = self._components(output)
        each = binning.logistic_log_mass(bins, means, scales, self._bins)
        return tf.reduce_logsumexp(tf.nn.log_softmax(logits) + each, -1)

    def _components(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        logits, means, scales = tf.split(tf.reshape(output, self._shape), 3, -1)
        offsets = np.linspace(-1, 1, (self._mixtures or 1) + 2, dtype=np.float32)[1:-1]
        return logits, means + offsets, tf.nn.softplus(scales - 1) + 0.5 / self._bins
