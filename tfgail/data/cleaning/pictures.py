"""Compares a few frames of a camera, without decoding the others."""

from typing import Any

import numpy as np

from tfgail.core.episode import Episode, each, leaves
from tfgail.core.frames import Frames
from tfgail.data.cleaning.signals import is_tabled

_CELLS = 24
# From this size of a frame on, summing band by band is many times faster than `reduceat`.
_MANY_VALUES = 100_000
# A cell's mean changes by less than this fraction of full brightness through noise and compression.
_MIN_CHANGE = 0.02


def thumbnails(array: Any, steps: Any) -> np.ndarray:
    """Returns those frames as means of cells, which are less noisy than pixels; white is 1."""
    small = frames = np.asarray(array[np.asarray(steps)])
    if frames.ndim > 2:
        small = frames[..., None] if frames.ndim == 3 else frames
        small = small.reshape(len(frames), -1, *small.shape[-2:])
        for axis in (1, 2):
            edges = np.unique(np.linspace(0, small.shape[axis], _CELLS + 1).astype(int))
            if small[0].size < _MANY_VALUES:
                sums = np.add.reduceat(small, edges[:-1], axis, np.float32)
            else:
                bands = np.split(small, edges[1:-1], axis)
                sums = np.stack([band.sum(axis, np.float32) for band in bands], axis)
            small = sums / np.diff(edges).reshape(-1, *[1] * (3 - axis))
    white = 255 if frames.dtype == np.uint8 else float(np.abs(small).max()) or 1
    return small.reshape(len(frames), -1) / white


def looks_still(episode: Episode, start: int, stop: int) -> bool:
    """Returns whether the images and texts stay the same from step `start` to step `stop`."""
    for array in leaves(episode.observations):
        if array.dtype == object:
            if (array[start : stop + 1] != array[stop]).any():
                return False
        elif not is_tabled(array):
            first, second, *later = thumbnails(array, [start, start + 1, (start + stop) // 2, stop])
            noise = 6 * np.median(np.abs(second - first))
            least = _MIN_CHANGE * np.abs(first).max()  # A grid's bytes may be small codes.
            if max(np.abs(frame - first).max() for frame in later) > max(noise, least):
                return False
    return True


def has_pictures(episode: Episode) -> bool:
    return any(x.dtype != object and not is_tabled(x) for x in leaves(episode.observations))


def taken(observations: Any, steps: np.ndarray) -> Any:
    """Returns those of the steps that were recorded, with images on disk still unread."""

    def take(array: Any) -> Any:
        kept = steps[steps < len(array)]
        return array.take(kept) if isinstance(array, Frames) else array[kept]

    return each(take, observations)
