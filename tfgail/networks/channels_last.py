"""Finds large images in any layout, and gives them to a network as [height, width, channels]."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.core import frames, specs

# Anything smaller may be a board or a grid, and is cheap enough for a dense layer.
_MIN_SIDE = 32
_TO_CHANNELS_LAST = {"chw": (0, 2, 3, 1), "shwc": (0, 2, 3, 1, 4), "schw": (0, 3, 4, 1, 2)}


def large_image_layout(spec: Any) -> str | None:
    """Returns the layout of an array that is an image of at least 32 x 32, and otherwise None."""
    shape = tuple(spec.shape)
    layout = frames.layout_by_shape(shape) if specs.holds_pixels(spec) else None
    if layout and min(shape[layout.index(axis)] for axis in "hw") >= _MIN_SIDE:
        return layout
    return None


def has_large_images(spec: Any) -> bool:
    return any(map(large_image_layout, tf.nest.flatten(spec)))


class ChannelsLast:
    """An `observation_fn` that makes each large image uint8, with stacked frames as channels.

    Args:
        spec: The spec of an observation.
    """

    def __init__(self, spec: Any) -> None:
        self._layouts = {
            (tuple(leaf.shape), specs.numpy_dtype(leaf)): large_image_layout(leaf)
            for leaf in tf.nest.flatten(spec)
            if large_image_layout(leaf)
        }

    def __call__(self, observation: Any) -> Any:
        return tf.nest.map_structure(self._converted, observation)

    def _converted(self, x: tf.Tensor) -> tf.Tensor:
        layout = self._layouts.get((tuple(x.shape[1:]), specs.numpy_dtype(x)))
        if layout is None:
            return x
        if x.dtype.is_floating:
            x = tf.cast(tf.round(255 * x), tf.uint8)
        if layout in _TO_CHANNELS_LAST:
            x = tf.transpose(x, _TO_CHANNELS_LAST[layout])
        return tf.reshape(x, [-1, *x.shape[1:3], int(np.prod(x.shape[3:]))])
