"""Brings one camera's frames to a network: channels last, reduced, and scaled to [0, 1]."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.features import Feature
from tfgail.core.pixels import channels_last_shape, to_channels_last
from tfgail.networks.normalizer import Normalizer
from tfgail.ops import images
from tfgail.storage.names import Module

# Each update measures this many values, and the scale is final once it has seen the second count.
_VALUES_PER_UPDATE, _ENOUGH_VALUES = 4096, 100_000
# A value this many standard deviations from the mean lies half of the way to 0 or to 1.
_HALF_RANGE = 2.0


class Camera(Module):
    """Takes an image feature's own frames, or frames that `reduce` has been applied to.

    Depth, and any other image without a known white, is standardised by a mean and a deviation that
    are measured once. So its unit does not matter, and nearer still differs from farther.

    Args:
        feature: The image or depth.
        standardize: Whether it may keep those statistics. Without them, depth passes unchanged.

    Attributes:
        shape: The height, the width and the channels of a reduced frame.
        dtype: The dtype of a reduced frame.
    """

    def __init__(self, feature: Feature, standardize: bool) -> None:
        super().__init__()
        assert feature.pixels is not None
        self._spec, (_, self._layout, self._white) = feature.spec, feature.pixels
        self._whole = channels_last_shape(feature.spec.shape, self._layout)
        self.shape, self.dtype = self._whole, feature.spec.dtype
        self._scale = Normalizer() if standardize and not self._white else None

    def stored_parts(self) -> dict[str, Any]:
        return {"scale": self._scale}

    @property
    def is_reduced(self) -> bool:
        return self.shape != self._whole

    @property
    def key(self) -> str:
        """Is equal for two cameras whose `reduce` gives the same results."""
        return f"{self._layout} to {self.shape} {self.dtype.name}"

    def reduce_to(self, size: Sequence[int]) -> None:
        """Sets the height and the width of its results, if they are less than the frames'."""
        if size[0] * size[1] < self._whole[0] * self._whole[1]:
            self.shape = (size[0], size[1], self._whole[2])

    def reduce(self, frames: Any) -> tf.Tensor:
        """Maps a batch of the camera's own frames, an array or a tensor, to [N, *shape]."""
        return images.resized(self._channels_last(frames), self.shape[:2])

    def spec_of(self, frames: Any) -> tf.TensorSpec:
        """Returns the spec of one of these frames, which are either whole or reduced."""
        return tf.TensorSpec(self.shape, self.dtype) if self._were_reduced(frames) else self._spec

    def __call__(self, frames: tf.Tensor) -> tf.Tensor:
        """Returns [N, *shape] floats in [0, 1]."""
        return self._scaled(frames if self._were_reduced(frames) else self.reduce(frames))

    @property
    def is_measured(self) -> bool:
        """Whether its scale comes from the frames that `update` is given."""
        return self._scale is not None

    def update(self, frames: Any) -> None:
        """Adds evenly spread values of the frames to its scale, until that has seen enough."""
        if self._scale is not None:
            flat = tf.reshape(frames, [-1])
            values = tf.cast(flat[:: tf.size(flat) // _VALUES_PER_UPDATE // 2 * 2 + 1], tf.float32)
            is_open = tf.cast(self._scale.count < _ENOUGH_VALUES, tf.float32)
            self._scale.update(values, is_open * tf.ones_like(values))

    def fit(self, frames: Any) -> None:
        """Takes its final scale from these frames."""
        if self._scale is not None:
            self.update(frames)
            self._scale.freeze()

    def _were_reduced(self, frames: Any) -> bool:
        return self.is_reduced and tuple(getattr(frames, "shape", ())[-3:]) == self.shape

    def _channels_last(self, frames: Any) -> tf.Tensor:
        return to_channels_last(tf.cast(frames, self._spec.dtype), self._layout, tf)

    def _scaled(self, frames: tf.Tensor) -> tf.Tensor:
        values = tf.cast(frames, tf.float32)
        if self._scale is None:
            return values * (1 / (self._white or 1))
        deviations = self._scale.normalize(values)
        return 0.5 + 0.5 * deviations / (tf.abs(deviations) + _HALF_RANGE)
