"""The transformer's head and projection, which make each number of the action one token."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, column
from tfgail.core.errors import UserError
from tfgail.networks.heads.base import Head
from tfgail.networks.heads.bins import BinsHead
from tfgail.networks.heads.categorical import CategoricalHead
from tfgail.networks.layers import Dense
from tfgail.storage.names import Module


def token_heads(
    spec: Any,
    demonstrations: Demonstrations | None,
    *,
    bins: int,
    quantile: float | None,
    mixtures: int | None,
) -> list[Head]:
    """Returns a head for each array of the action; `RoboticsTransformer` describes the settings."""
    heads: list[Head] = []
    for index, leaf in enumerate(tf.nest.flatten(spec)):
        if not specs.is_continuous(leaf):
            heads.append(CategoricalHead(leaf))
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
        heads.append(BinsHead(leaf, low, high, bins, mixtures))
    return heads


class TokenProjection(Module):
    """Maps [N, width] to the input of a `ChunkHead`, with a dense layer for each of its heads."""

    def __init__(self, width: int, heads: list[Head], chunk_size: int) -> None:
        super().__init__()
        self._chunk_size = chunk_size
        self._layers = [Dense(width, chunk_size * head.size, gain=0.1) for head in heads]

    def stored_parts(self) -> Any:
        return self._layers

    def __call__(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        chunk = self._chunk_size
        parts = [tf.reshape(dense(x), [-1, chunk, dense.units // chunk]) for dense in self._layers]
        return tf.reshape(tf.concat(parts, -1), [-1, sum(dense.units for dense in self._layers)])
