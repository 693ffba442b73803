"""Actions as tokens: one for each number, be it a choice or a bin."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.errors import UserError
from tfgail.networks.robotics.layers import Dense, sizes
from tfgail.ops import bins as binning

_MOST_CLASSES = 10_000


class ActionTokens(tf.Module):
    """Predicts `chunk` actions from each row of features. Actions are flat floats, [..., size].

    `RoboticsTransformer` describes the settings.
    """

    def __init__(
        self,
        spec: Any,
        width: int,
        demonstrations: Demonstrations | None,
        *,
        bins: int,
        chunk: int,
        quantile: float | None,
        mixtures: int | None,
    ) -> None:
        super().__init__()
        self._pack = lambda parts: tf.nest.pack_sequence_as(spec, parts)
        self._parts = []
        for index, leaf in enumerate(tf.nest.flatten(spec)):
            low, high = (bound.ravel() for bound in specs.bounds(leaf))
            bounded = np.isfinite(high - low).all()
            continuous = specs.is_continuous(leaf)
            if continuous and demonstrations is not None and (quantile is not None or not bounded):
                values = column(demonstrations, "actions", index).reshape(-1, len(low))
                low, high = np.quantile(values, [quantile or 0, 1 - (quantile or 0)], 0)
            elif not bounded or (continuous and quantile is not None):
                raise UserError(
                    "To put actions into bins, the network needs bounds in the spec, or "
                    "demonstrations to take quantiles of."
                )
            if continuous:
                self._parts.append(_Part(leaf, width, chunk, low, high, bins, mixtures))
                continue
            classes = int((high - low).max()) + 1
            if classes > _MOST_CLASSES:
                raise UserError(f"A discrete action may have at most {_MOST_CLASSES} values.")
            self._parts.append(_Part(leaf, width, chunk, low, high, classes, None))
        self.size = sum(part.size for part in self._parts)

    def flatten(self, actions: Any, leading: list[Any]) -> tf.Tensor:
        pairs = zip(tf.nest.flatten(actions), self._parts, strict=True)
        flat = [tf.reshape(tf.cast(x, tf.float32), [*leading, part.size]) for x, part in pairs]
        return tf.concat(flat, -1)

    def unflatten(self, flat: tf.Tensor) -> Any:
        return self._pack(
            [
                tf.cast(tf.reshape(x, [*sizes(x)[:-1], *part.shape]), part.dtype)
                for x, part in zip(self._split(flat), self._parts, strict=True)
            ]
        )

    def outputs(self, features: tf.Tensor) -> list[tf.Tensor]:
        return [part.outputs(features) for part in self._parts]

    def best(self, outputs: list[tf.Tensor]) -> tf.Tensor:
        """The likeliest actions, [N, chunk, size]."""
        return tf.concat([p.best(x) for p, x in zip(self._parts, outputs, strict=True)], -1)

    def losses(self, outputs: list[tf.Tensor], actions: tf.Tensor) -> tf.Tensor:
        """The mean cross-entropy of each action's tokens, [N, chunk]."""
        parts = zip(self._parts, outputs, self._split(actions), strict=True)
        return tf.reduce_mean(tf.concat([p.losses(x, a) for p, x, a in parts], -1), -1)

    def errors(self, found: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        """The mean of squared errors for continuous numbers, and of 0 or 1 for choices."""
        continuous = np.concatenate([[part.continuous] * part.size for part in self._parts])
        miss = tf.square(found - wanted)
        return tf.reduce_mean(tf.where(continuous, miss, tf.minimum(miss, 1.0)), -1)

    def _split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(flat, [part.size for part in self._parts], -1)


class _Part(tf.Module):
    """One array of the action."""

    def __init__(
        self,
        spec: Any,
        width: int,
        chunk: int,
        low: np.ndarray,
        high: np.ndarray,
        count: int,
        mixtures: int | None,
    ) -> None:
        super().__init__()
        self.shape, self.dtype, self.size = tuple(spec.shape), spec.dtype, len(low)
        self.continuous = specs.is_continuous(spec)
        self._count, self._mixtures = count, mixtures
        self._mask = np.zeros((self.size, count), np.float32)
        if not self.continuous:  # A choice is the centre of a bin of width 1.
            self._mask[np.arange(count) > (high - low)[:, None]] = -1e9
            low, high = low - 0.5, low - 0.5 + count
        self._range = low.astype(np.float32), high.astype(np.float32), count
        self._output_shape = (chunk, self.size, 3 * mixtures if mixtures else count)
        self._dense = Dense(width, math.prod(self._output_shape), gain=0.1)

    def outputs(self, features: tf.Tensor) -> tf.Tensor:
        outputs = tf.reshape(self._dense(features), [-1, *self._output_shape])
        return outputs + self._mask if self._mask.any() else outputs

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        if self._mixtures:
            logit, mean, scale = self._components(outputs)
            highest = tf.one_hot(tf.argmax(logit - tf.math.log(scale), -1), self._mixtures)
            bins = binning.to_bins(tf.reduce_sum(highest * mean, -1), -1.0, 1.0, self._count)
        else:
            bins = tf.argmax(outputs, -1)
        return binning.centres(bins, *self._range)

    def losses(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        bins = binning.to_bins(actions, *self._range)
        if not self._mixtures:
            return tf.nn.sparse_softmax_cross_entropy_with_logits(bins, outputs)
        logit, mean, scale = self._components(outputs)
        each = binning.logistic_log_mass(bins[..., None], mean, scale, self._count)
        return -tf.reduce_logsumexp(tf.nn.log_softmax(logit) + each, -1)

    def _components(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        logit, mean, spread = tf.split(outputs, 3, -1)
        apart = np.linspace(-1, 1, (self._mixtures or 1) + 2, dtype=np.float32)[1:-1]
        return logit, mean + apart, tf.nn.softplus(spread - 1) + 0.5 / self._count
