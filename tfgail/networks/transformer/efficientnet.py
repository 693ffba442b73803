"""Keras' EfficientNets (Tan and Le 2019), with FiLM after every block."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.networks.layers import GroupNorm
from tfgail.networks.transformer.layers import FiLM
from tfgail.storage.names import Module

NAMES = tuple(f"EfficientNetB{index}" for index in range(8))
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LAYERS = tf.keras.layers
_SKIPPED = (_LAYERS.Rescaling, _LAYERS.Normalization, _LAYERS.Dropout)


class EfficientNet(Module):
    """Maps [N, height, width, channels] in [0, 1] to a map of features.

    Batch statistics would let one frame affect another. So pretrained ones stay fixed, and without
    a `weights_file` each image is normalised by itself.
    """

    stride = 32

    def __init__(
        self, name: str, channels: int, context_size: int, weights_file: str | None
    ) -> None:
        super().__init__()
        if channels not in (1, 3):
            raise UserError(f"{name} takes images with 1 or 3 channels, not {channels}.")
        model = getattr(tf.keras.applications, name)(include_top=False, weights=None)
        if weights_file is not None:
            try:
                model.load_weights(str(Path(weights_file).expanduser()))
            # Keras raises whatever its reader met.
            except Exception as error:
                raise UserError(
                    f"Cannot load {weights_file} as the Keras weights of {name} without its top "
                    f"({type(error).__name__}: {str(error)[:200]})."
                ) from error
        # Keras' ImageNet weights hold these statistics as the mean and the "variance" of a layer,
        # and expect division by the latter. Any other weights expect what their layer does.
        self._mean, self._stddev = _IMAGENET_MEAN, _IMAGENET_STD
        (own,) = (layer for layer in model.layers if isinstance(layer, _LAYERS.Normalization))
        mean, variance = (x.numpy() for x in own.weights[:2])
        if weights_file is not None and not np.allclose(
            (mean, variance), (self._mean, self._stddev)
        ):
            self._mean, self._stddev = tuple(mean), tuple(np.maximum(np.sqrt(variance), 1e-7))
        self.channels = model.output.shape[-1]
        layers = model.layers[1:]
        # A layer's name starts with its block's, so the last of each name ends the block.
        block_ends = {x.name.split("_")[0]: x for x in layers if x.name.startswith("block")}
        self._films = {x.name: FiLM(context_size, x.output.shape[-1]) for x in block_ends.values()}
        place = {id(layer.output): index for index, layer in enumerate(model.layers)}
        self._sources = tuple(
            tuple(place[id(x)] for x in tf.nest.flatten(layer.input)) for layer in layers
        )
        self._names = tuple(layer.name for layer in layers)
        self._layers = [_replacement(layer, weights_file is not None) for layer in layers]

    def stored_parts(self) -> dict[str, Any]:
        return {"films": self._films, "layers": self._layers}

    def __call__(self, pixels: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        # Padding to the stride spares Keras' stride-2 layers from needing static sizes.
        padding = [[0, -side % self.stride] for side in pixels.shape[1:3]]
        outputs = [tf.pad((pixels - self._mean) / self._stddev, [[0, 0], *padding, [0, 0]])]
        for name, layer, sources in zip(self._names, self._layers, self._sources, strict=True):
            x = [outputs[source] for source in sources]
            x = layer(x if len(x) > 1 else x[0])
            outputs.append(self._films[name](x, context) if name in self._films else x)
        return outputs[-1]


def _replacement(layer: Any, pretrained: bool) -> Any:
    if isinstance(layer, _SKIPPED):
        return tf.identity
    if not isinstance(layer, _LAYERS.BatchNormalization):
        return layer
    layer.trainable = False
    return layer if pretrained else GroupNorm(layer.output.shape[-1])
