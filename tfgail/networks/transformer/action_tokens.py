"""The transformer's head and projection, which make each number of the action one token."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.errors import UserError
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.bins import BinsHead
from tfgail.networks.heads.categorical import CategoricalHead
from tfgail.networks.heads.nested import ChunkHead, joined, leaf_heads
from tfgail.networks.layers import Dense
from tfgail.storage.names import Module


def bin_ranges(
    spec: Any, demonstrations: Demonstrations | None, quantile: float | None
) -> list[Any]:
    """Returns the lows and highs that each array's bins span, or None for a discrete array."""
    ranges: list[Any] = []
    for index, leaf in enumerate(tf.nest.flatten(spec)):
        if not specs.is_continuous(leaf):
            ranges.append(None)
            continue
        low, high = (bound.ravel() for bound in specs.bounds(leaf))
        if quantile is not None or not np.isfinite(high - low).all():
            if demonstrations is None:
                raise UserError(
                    "To put actions into bins, the network needs bounds in the spec, or "
                    "demonstrations to take quantiles of."
                )
            values = column(demonstrations, "actions", index).reshape(-1, len(low))
            low, high = np.quantile(values, [quantile or 0, 1 - (quantile or 0)], 0)
        ranges.append((low, high))
    return ranges


def token_head(
    spec: Any,
    *,
    ranges: Sequence[Any],
    bins: int,
    mixtures: int | None,
    chunk_size: int,
    chunk_steps: int | None,
) -> Head:
    """Returns the head over bins. `RoboticsTransformer` describes the settings."""
    heads = [
        BinsHead(leaf, np.array(span[0]), np.array(span[1]), bins, mixtures)
        if span
        else CategoricalHead(leaf)
        for leaf, span in zip(tf.nest.flatten(spec), ranges, strict=True)
    ]
    return ChunkHead(joined(spec, heads), chunk_size, chunk_steps)


class TokenProjection(Module):
    """Maps [N, width] to a head's input, with a dense layer for each array of a `ChunkHead`."""

    def __init__(self, width: int, head: Head) -> None:
        super().__init__()
        heads, self._chunk_size = [head], 1
        if isinstance(head, ChunkHead):
            heads, self._chunk_size = leaf_heads(head.step_head), head.chunk_size
        self._layers = [Dense(width, self._chunk_size * x.size, gain=0.1) for x in heads]

    def stored_parts(self) -> Any:
        return self._layers

    def __call__(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        chunk = self._chunk_size
        parts = [tf.reshape(dense(x), [-1, chunk, dense.units // chunk]) for dense in self._layers]
        return tf.reshape(tf.concat(parts, -1), [-1, sum(dense.units for dense in self._layers)])
