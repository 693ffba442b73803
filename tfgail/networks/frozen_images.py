"""A preprocessor that replaces each image with a frozen network's feature map."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from tf_agents.specs import BoundedTensorSpec
from tqdm import tqdm

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import leaves
from tfgail.core.frames import Frames
from tfgail.networks.preprocessor import Preprocessor, Splitter
from tfgail.networks.resnet import ResNet
from tfgail.ops import images

# The preprocessor takes a feature map for an image only if it has 8 positions on each side.
_MIN_SIDE = 8 * ResNet.stride
_BATCH_SIZE = 32


class FrozenImagePreprocessor(Preprocessor):
    """Its `Features.images` are feature maps, squashed into [0, 1].

    It also takes observations from `precompute`, whose images are such maps already, as bytes.

    Args:
        spec: The tensor spec of an observation.
        splitter: Separates the mask of legal actions from the observation.
        skip: The indices of leaves that an encoder reads from `Features.observation` itself.
        backbone: The frozen network.
        image_size: The longer side that images are resized to. No side falls below 128.
    """

    def __init__(
        self,
        spec: Any,
        splitter: Splitter | None,
        *,
        skip: Collection[int],
        backbone: ResNet,
        image_size: int,
    ) -> None:
        parts = tf.nest.flatten(spec)
        cameras = {
            index: _Camera(part, backbone, image_size)
            for index, part in enumerate(parts)
            if specs.is_image(part)
        }
        parts = [cameras[i].map_spec if i in cameras else part for i, part in enumerate(parts)]
        super().__init__(tf.nest.pack_sequence_as(spec, parts), None, splitter, skip=skip)
        self._backbone, self._cameras = backbone, tuple(cameras.items())
        # Training and validation each ask more than once.
        self.precompute = functools.cache(self._precompute)

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"backbone": self._backbone}

    def mean_observation(self) -> Any:
        observation = super().mean_observation()
        parts = tf.nest.flatten(observation)
        for index, _ in self._cameras:
            parts[index] = tf.zeros(())
        return tf.nest.pack_sequence_as(observation, parts)

    def _merged(self, observation: Any) -> Any:
        parts = tf.nest.flatten(observation)
        for index, camera in self._cameras:
            parts[index] = camera(tf.convert_to_tensor(parts[index]))
        return super()._merged(parts)

    def _precompute(self, demonstrations: Demonstrations) -> Demonstrations:
        """Returns the episodes with feature maps, kept in a temporary file, in place of images."""
        episodes = demonstrations.episodes
        parts = [leaves(episode.observations) for episode in episodes]
        for index, camera in self._cameras:
            maps = camera.precompute([each[index] for each in parts])
            for each, frames in zip(parts, maps, strict=True):
                each[index] = frames
        encoded = (
            dataclasses.replace(episode, observations=tree.unflatten_as(episode.observations, each))
            for episode, each in zip(episodes, parts, strict=True)
        )
        return with_episodes(demonstrations, encoded)


class _Camera:
    """Computes the feature maps of one leaf of the observation."""

    def __init__(self, spec: Any, backbone: ResNet, image_size: int) -> None:
        self._shape, self._backbone = tuple(spec.shape), backbone
        height, width = images.fitted_size(self._shape[0], self._shape[1], image_size)
        self._size = max(height, _MIN_SIDE), max(width, _MIN_SIDE)
        sides = (math.ceil(side / backbone.stride) for side in self._size)
        self.map_spec = BoundedTensorSpec([*sides, backbone.channels], tf.float32, 0, 1)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32) * (1 / 255 if x.dtype == tf.uint8 else 1.0)
        if x.shape[-3:] == self.map_spec.shape:
            return x
        features = self._backbone(images.resized(tf.reshape(x, [-1, *self._shape]), self._size))
        return features / (features + 1)

    def precompute(self, videos: list[Any]) -> list[Frames]:
        encode = tf.function(
            lambda x: tf.cast(tf.round(255 * self(x)), tf.uint8),
            input_signature=[tf.TensorSpec([None, *self._shape], videos[0].dtype)],
            autograph=False,
        )
        stops = np.cumsum([len(video) for video in videos])
        with tempfile.TemporaryFile() as file:
            table = np.memmap(file, np.uint8, "w+", shape=(stops[-1], *self.map_spec.shape))
        parts = np.split(table, stops[:-1])
        with tqdm(total=stops[-1], unit=" images", leave=False, disable=None) as bar:
            for video, maps in zip(videos, parts, strict=True):
                for start in range(0, len(video), _BATCH_SIZE):
                    batch = np.asarray(video[start : start + _BATCH_SIZE])
                    maps[start : start + len(batch)] = encode(batch)
                    bar.update(len(batch))
        return list(map(_as_frames, parts))


def _as_frames(maps: np.ndarray) -> Frames:
    return Frames(maps.shape, lambda start, stop: maps[start:stop])
