"""The network inside a flow head."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.networks.layers import Dense
from tfgail.ops.flow import Velocity
from tfgail.storage.names import Module

_FREQUENCIES = (math.pi * np.array([0.5, 1, 2, 4])).astype(np.float32)
_TIME_WIDTH = 2 * len(_FREQUENCIES)


class VelocityNetwork(Module):
    """A residual MLP, each of whose blocks is also given the context and the time.

    Args:
        size: The width of the points that it moves.
        context_size: The width of the context.
        width: The width of the hidden layers.
        blocks: The number of residual blocks.
    """

    def __init__(self, size: int, context_size: int, width: int, blocks: int) -> None:
        super().__init__()
        # These two give a bias to the input layer and to each block.
        self._context = Dense(context_size, (blocks + 1) * width, gain=0.5)
        self._time = Dense(_TIME_WIDTH, (blocks + 1) * width, gain=0.4)
        self._input = Dense(size, width, gain=0.8)
        self._blocks = [(Dense(width, width), Dense(width, width, 0.3)) for _ in range(blocks)]
        self._output = Dense(width, size, gain=0.0)
        # The noise reaches the output directly, so the hidden layers need not be as wide as it is.
        self._skip = Dense(_TIME_WIDTH, size, gain=0.0)
        shapes = [None, (blocks + 1) * width], [None, size], [1, 1]
        self._traced = tf.function(
            self._velocity, list(map(tf.TensorSpec, shapes)), autograph=False
        )

    def stored_parts(self) -> dict[str, Any]:
        return {
            "context": self._context,
            "time": self._time,
            "input": self._input,
            "blocks": self._blocks,
            "output": self._output,
            "skip": self._skip,
        }

    def given(self, context: tf.Tensor, *, traced_once: bool = False) -> Velocity:
        """Returns the velocity field of each row of `context`, which is projected only once.

        With `traced_once`, all rows share a time, and all calls share a graph. An export holds
        dozens of such calls, and tracing each would take many seconds.
        """
        function = self._traced if traced_once else self._velocity
        return functools.partial(function, self._context(context))

    def _velocity(self, projected: tf.Tensor, x: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        angles = time * _FREQUENCIES
        embedded = tf.concat([tf.sin(angles), tf.cos(angles)], -1)
        first, *biases = tf.split(projected + self._time(embedded), len(self._blocks) + 1, -1)
        hidden = self._input(x) + first
        for (inner, outer), bias in zip(self._blocks, biases, strict=True):
            hidden += outer(_gelu(inner(_normalized(hidden)) + bias))
        return self._output(_normalized(hidden)) + self._skip(embedded) * x


def _normalized(x: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5)


def _gelu(x: tf.Tensor) -> tf.Tensor:
    """Returns the sigmoid approximation, written with tanh, which XLA computes faster."""
    return 0.5 * x * (1 + tf.tanh(0.851 * x))
