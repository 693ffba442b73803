"""A preprocessor that replaces each image with a frozen network's feature map."""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.features import Feature
from tfgail.networks.camera import Camera
from tfgail.networks.preprocessor import Preprocessor
from tfgail.networks.resnet import ResNet
from tfgail.ops import images

# Keypoints need a feature map with 8 positions on each side.
_MIN_SIDE = 8 * ResNet.stride


class FrozenImagePreprocessor(Preprocessor):
    """Its `Features.images` are feature maps, squashed into [0, 1]. Reduced, they are bytes.

    Args:
        *arguments: Those of `Preprocessor`.
        model: The name of the `ResNet`.
        image_size: The longer side that images are resized to. No side falls below 128.
        **options: The keywords of `Preprocessor`.
    """

    def __init__(self, *arguments: Any, model: str, image_size: int, **options: Any) -> None:
        backbone = ResNet(model, trainable=False)
        make_camera = functools.partial(_FrozenCamera, backbone=backbone, image_size=image_size)
        super().__init__(*arguments, make_camera=make_camera, **options)
        self._backbone = backbone

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"backbone": self._backbone}


class _FrozenCamera(Camera):
    def __init__(
        self, feature: Feature, standardize: bool, backbone: ResNet, image_size: int
    ) -> None:
        super().__init__(feature, standardize)
        backbone.check_channels(self.shape[2])
        height, width = (max(x, _MIN_SIDE) for x in images.fitted_size(*self.shape[:2], image_size))
        self._size, self._backbone, self.dtype = (height, width), backbone, tf.uint8
        rows, columns = math.ceil(height / backbone.stride), math.ceil(width / backbone.stride)
        self.shape = (rows, columns, backbone.channels)

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr((self._size, self._white)).encode())
        for variable in self.variables:
            digest.update(variable.numpy().tobytes())
        return f"{super().key} by {digest.hexdigest()}"

    def reduce_to(self, size: Sequence[int]) -> None:
        """A feature map keeps its size."""

    def reduce(self, frames: Any) -> tf.Tensor:
        return tf.cast(tf.round(255 * self(frames)), tf.uint8)

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        if self._were_reduced(frames):
            return tf.cast(frames, tf.float32) * (1 / 255)
        pixels = self._scaled(self._channels_last(frames))
        maps = self._backbone(images.resized(pixels, self._size))
        return maps / (maps + 1)
