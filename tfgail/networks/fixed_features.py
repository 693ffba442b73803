"""Features of observations that stay the same throughout a run."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import specs
from tfgail.networks.encoders.observation import ObservationEncoder
from tfgail.networks.preprocessor import Features, Preprocessor
from tfgail.storage.names import Module

_COMPONENTS, _MAX_POOLED_SIDE = 48, 32
_MAX_FITTED_ROWS, _BYTES_PER_CALL = 1024, 30_000_000


class FixedFeatures(Module):
    """Flattens preprocessed observations, and reduces large images to principal components.

    The components are the expert's, with a mean variance of 1. One more number says how far an
    image lies outside of them, which shows a scene that the expert never saw.

    Args:
        preprocessor: The preprocessor, whose statistics must be fixed.
        expert: A batch of the expert's observations.

    Attributes:
        size: The width of the result.
    """

    def __init__(self, preprocessor: Preprocessor, expert: Any) -> None:
        super().__init__()
        spec = preprocessor.spec
        self._preprocessor, self._flat = preprocessor, ObservationEncoder(spec)
        self._rows_per_call = max(_BYTES_PER_CALL // (4 * specs.size(spec.observation)), 1)
        self._parts: dict[str, tf.Variable] = {}
        self.size = self._flat.size
        if preprocessor.has_large_images:
            count = len(tf.nest.flatten(expert)[0])
            picks = np.unique(np.linspace(0, count - 1, _MAX_FITTED_ROWS).astype(int))
            blocks = np.array_split(picks, math.ceil(len(picks) / self._rows_per_call))
            pooled = [_pooled(preprocessor(_rows(expert, block))) for block in blocks]
            self._parts = _principal_components(np.concatenate(pooled))
            self.size = spec.vector.shape[0] + _COMPONENTS + 1

    def stored_parts(self) -> dict[str, Any]:
        return dict(self._parts)

    def __call__(self, observation: Any) -> tf.Tensor:
        """Returns [N, size] floats, for observations with any outer axes."""
        features = self._preprocessor(observation)
        if not self._parts:
            return self._flat(features)
        centred = _pooled(features) - self._parts["mean"]
        inside = centred @ self._parts["basis"]
        outside = tf.reduce_sum(centred**2, -1) - tf.reduce_sum(inside**2, -1)
        scaled = tf.concat([inside, tf.sqrt(tf.nn.relu(outside))[:, None]], -1)
        return tf.concat([features.vector, scaled / self._parts["scale"]], -1)

    def in_blocks(self, observation: Any) -> np.ndarray:
        """Returns the same for a batch of any length, whose pixels would not all fit as floats."""
        count, step = len(tf.nest.flatten(observation)[0]), self._rows_per_call
        blocks = (np.arange(start, min(start + step, count)) for start in range(0, count, step))
        return np.concatenate([self(_rows(observation, block)) for block in blocks])


def _rows(nest: Any, index: np.ndarray) -> Any:
    return tf.nest.map_structure(
        lambda x: tf.gather(x, index) if tf.is_tensor(x) else x[index], nest
    )


def _pooled(features: Features) -> tf.Tensor:
    columns = []
    for image in features.images:
        block = min(math.ceil(max(image.shape[1:3]) / _MAX_POOLED_SIDE), *image.shape[1:3])
        image = tf.nn.avg_pool2d(image, block, block, "VALID")
        columns.append(tf.reshape(image, [-1, image.shape[1:].num_elements()]))
    return tf.concat(columns, -1)


def _principal_components(table: np.ndarray) -> dict[str, tf.Variable]:
    """Works on the Gram matrix, since there are fewer rows than pixels."""
    centred = table - table.mean(0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    kept = np.flatnonzero(values > max(1e-5 * values[-1], 1e-6))[::-1][:_COMPONENTS]
    basis = np.zeros((table.shape[1], _COMPONENTS))
    basis[:, : len(kept)] = centred.T @ vectors[:, kept] / np.sqrt(values[kept])
    scale = math.sqrt(values[kept].sum() / len(table) / _COMPONENTS) or 1.0
    parts = {"mean": table.mean(0), "basis": basis, "scale": scale}
    return {key: tf.Variable(np.float32(x), trainable=False, name=key) for key, x in parts.items()}
