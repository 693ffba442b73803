"""Removes the repeats from stacked frames, so that a replay holds each frame once.

A plane that the step before also held is replaced by its difference from that copy. The difference
is all zeros, which Reverb compresses to almost nothing. No data is lost, whatever the array holds.
"""

import numpy as np

from tfgail.core import frames

_MAX_COMPARED_STEPS = 4


def pack(steps: np.ndarray) -> tuple[np.ndarray, int]:
    """Takes [T, ...] images of uint8, and returns their packed planes and each step's shift."""
    planes = np.moveaxis(steps, _stack_axis(steps.shape[1:]), 1).copy()
    start = planes[: _MAX_COMPARED_STEPS + 1]
    repeats = [
        sum(map(np.array_equal, start[1:, :-shift], start[:-1, shift:])) * (planes.shape[1] - shift)
        for shift in range(1, planes.shape[1])
    ]
    shift = 1 + int(np.argmax(repeats)) if any(repeats) else 0
    if shift:
        planes[1:, :-shift] ^= planes[:-1, shift:].copy()
    return planes, shift


def unpack(planes: np.ndarray, shift: int) -> None:
    """Restores the planes of `pack` in place."""
    for time in range(1, len(planes) if shift else 0):
        planes[time, :-shift] ^= planes[time - 1, shift:]


def in_shape(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns unpacked planes, with any outer axes, as images of their original `shape`."""
    return np.moveaxis(planes, -len(shape), _stack_axis(shape))


def can_stack(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return dtype == np.uint8 and frames.layout_by_shape(shape) not in (None, "hw")


def _stack_axis(shape: tuple[int, ...]) -> int:
    return -1 if frames.layout_by_shape(shape) == "hwc" else -len(shape)
