"""Calls a signature on a batch of one with as little overhead as TensorFlow allows."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.runtime.muting import muted_stderr

Arrays = dict[str, np.ndarray]
# Copying a larger array into the joined vector would cost more than passing it by itself.
_MAX_JOINED = 10_000


class FastCall:
    """A signature as a function of NumPy arrays, whose slow first call has been made.

    Each tensor that crosses into a graph costs about as much as a small layer, and a policy's state
    has many. So the small float arrays cross as one vector, in both directions.

    Args:
        signature: The concrete function.
        compiles: Whether to compile it with XLA, provided that this keeps its results.
    """

    def __init__(self, signature: Any, *, compiles: bool) -> None:
        self._signature, self._specs = signature, signature.structured_input_signature[1]
        self._inputs, self._outputs = map(_joined, (self._specs, signature.structured_outputs))
        zeros = {name: tf.zeros([1, *x.shape[1:]], x.dtype) for name, x in self._specs.items()}
        example = self._arguments({name: x.numpy() for name, x in zeros.items()})
        self._function = tf.function(self._graph, autograph=False).get_concrete_function(*example)
        wanted = tf.nest.flatten(self._function(*example))
        if not compiles:
            return
        with contextlib.suppress(tf.errors.OpError), muted_stderr():
            compiled = tf.function(self._graph, autograph=False, jit_compile=True)
            pairs = zip(tf.nest.flatten(compiled(*example)), wanted, strict=True)
            if all(np.allclose(found, x, 1e-4, 1e-5) for found, x in pairs):
                self._function = compiled.get_concrete_function(*example)

    def __call__(self, inputs: Arrays) -> Arrays:
        vector, others = self._function(*self._arguments(inputs))
        outputs = _parts(vector.numpy(), self._outputs, np.reshape)
        return outputs | {name: x.numpy() for name, x in others.items()}

    def _arguments(self, inputs: Arrays) -> list[tf.Tensor]:
        joined = np.concatenate([np.zeros(0), *(inputs[name] for name in self._inputs)], None)
        others = (tf.constant(inputs[name], self._specs[name].dtype) for name in self._unjoined())
        return [tf.constant(joined.astype(np.float32)), *others]

    def _graph(self, vector: tf.Tensor, *others: tf.Tensor) -> tuple[tf.Tensor, dict[str, Any]]:
        given = dict(zip(self._unjoined(), others, strict=True))
        outputs = dict(self._signature(**given, **_parts(vector, self._inputs, tf.reshape)))
        joined = [tf.reshape(outputs.pop(name), [-1]) for name in self._outputs]
        return tf.concat([tf.zeros([0]), *joined], 0), outputs

    def _unjoined(self) -> list[str]:
        return [name for name in self._specs if name not in self._inputs]


def _joined(specs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each array that joins the vector."""
    return {
        name: (1, *x.shape[1:])
        for name, x in specs.items()
        if x.dtype == tf.float32 and 0 < (x.shape[1:].num_elements() or 0) <= _MAX_JOINED
    }


def _parts(vector: Any, shapes: Mapping[str, tuple[int, ...]], reshape: Any) -> dict[str, Any]:
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = reshape(vector[start : (start := start + math.prod(shape))], shape)
    return parts
