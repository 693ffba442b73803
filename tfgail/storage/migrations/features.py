"""The features as releases 94f3189 and 9f9f9f4 read them, which their stored weights need.

They stored no features. They read depth as numbers, and so too most layouts but channels last.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfgail.core import specs
from tfgail.core.angles import Angle
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.episode import leaves
from tfgail.core.features import Feature, TaskFeatures
from tfgail.core.frames import has_image_shape
from tfgail.core.pixels import Pixels, channels_last_shape


def released_features(
    features: TaskFeatures,
    demonstrations: Demonstrations | None,
    *,
    has_env: bool,
    reads_any_layout: bool,
    finds_angles: bool,
) -> TaskFeatures:
    """Returns the features of a released run, given those that a new run would have.

    Args:
        features: The task's features.
        demonstrations: Its demonstrations, if they are at hand.
        has_env: Whether the specs are an environment's or an export's, and not inferred just now.
        reads_any_layout: Whether it is an online run of 9f9f9f4, which knew large images' layouts.
        finds_angles: Whether its actor is `FlowAgent`'s, which looked for angles by itself.
    """
    parts = []
    for index, feature in enumerate(tf.nest.flatten(features.observation)):
        episodes = demonstrations.episodes if demonstrations else ()
        arrays = [leaves(episode.observations)[index][: len(episode)] for episode in episodes]
        if feature.pixels:
            spec = feature.spec
            if demonstrations and not has_env:
                was_loaded = feature.name in metadata_of(demonstrations).images
                spec = _inferred_spec(feature, arrays[0], was_loaded)
            feature = _as_read(feature, spec, reads_any_layout and feature.is_large_image)
        elif finds_angles and arrays and feature.is_numeric:
            feature = Feature(
                feature.name, "number", feature.spec, None, feature.elements, feature.units
            )
            feature = feature.with_angles(_angles(feature.name, arrays))
        parts.append(feature)
    return TaskFeatures(tf.nest.pack_sequence_as(features.observation, parts), features.action)


def _inferred_spec(feature: Feature, frames: Any, was_loaded: bool) -> tf.TensorSpec:
    """Their loader moved the channels last for good, and floats were bounded by two frames."""
    assert feature.pixels is not None
    shape, dtype, layout = tuple(feature.spec.shape), feature.spec.dtype, feature.pixels.layout
    ends = frames[np.array([0, len(frames) - 1])]
    was_integer = dtype == tf.uint8 or not (ends % 1).any()
    if was_loaded and (layout != "hw" or was_integer or "depth" in feature.name.lower()):
        shape = channels_last_shape(shape, layout)
    is_unit = ends.min() >= 0 and ends.max() <= 1 and not np.isin(ends, (0, 1)).all()
    if dtype.is_floating and is_unit and has_image_shape(shape):
        return BoundedTensorSpec(shape, tf.float32, 0, 1)
    return tf.TensorSpec(shape, dtype if dtype == tf.uint8 else tf.float32)


def _as_read(feature: Feature, spec: Any, keeps_layout: bool) -> Feature:
    assert feature.pixels is not None
    low, high = specs.bounds(spec)
    is_unit = spec.dtype.is_floating and (low == 0).all() and (high == 1).all()
    if (is_unit or spec.dtype == tf.uint8) and (keeps_layout or has_image_shape(tuple(spec.shape))):
        layout = feature.pixels.layout if keeps_layout else "hwc"
        return Feature(feature.name, "image", spec, Pixels("image", layout, 1 if is_unit else 255))
    return Feature(feature.name, "number", spec)


def _angles(name: str, arrays: list[Any]) -> tuple[Angle, ...]:
    """An angle sometimes jumped by about 2 pi, and otherwise changed little."""
    tables = [np.reshape(x, (len(x), -1)).astype(np.float32) for x in arrays]
    turns = np.abs(np.concatenate([np.diff(x, axis=0) for x in tables])) / (2 * math.pi)
    jumps, is_small = np.abs(turns - 1) < 0.1, turns < 0.25
    is_angle = jumps.any(0) & (jumps | is_small).all(0) & (2 * jumps.sum(0) < len(turns))
    values = np.concatenate(tables)
    centres = ((values.min(0) + values.max(0)) / 2).tolist()
    return tuple(
        Angle("observations", name, i, 2 * math.pi, centres[i], math.pi, centres[i] - math.pi)
        for i in np.flatnonzero(is_angle).tolist()
    )
