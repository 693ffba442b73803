"""Decides which observations are images, and brings them to [height, width, channels]."""

import fnmatch
from collections.abc import Callable
from typing import Any

import numpy as np
import tree

from tfgail.core.episode import Nest
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames, layout_by_shape
from tfgail.data.request import Request

_RANKS = {"hw": 2, "hwc": 3, "bgr": 3, "chw": 3, "shwc": 4, "schw": 4}
_DESCRIPTIONS = {
    "hw": "one channel",
    "hwc": "channels last",
    "bgr": "red and blue swapped back",
    "chw": "channels moved last",
    "shwc": "stacked frames joined as channels",
    "schw": "stacked frames joined as channels",
}
# Smaller matrices of small integers are boards and grids, and not grey images.
_MIN_GREY_SIDE, _MAX_CELL_CODE = 32, 31


def to_channels_last(rows: np.ndarray, layout: str) -> np.ndarray:
    """Returns [N, height, width, channels]. Stacked frames become channels, the oldest first."""
    if layout in ("shwc", "schw"):
        rows = rows.transpose((0, 2, 3, 1, 4) if layout == "shwc" else (0, 3, 4, 1, 2))
        return rows.reshape(*rows.shape[:3], -1)
    if layout == "chw":
        return rows.transpose(0, 2, 3, 1)
    return rows[..., None] if layout == "hw" else rows[..., ::-1] if layout == "bgr" else rows


def from_channels_last(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Undoes `to_channels_last` for values that had `shape`, or returns None if they did not."""
    layout = layout_by_shape(shape)
    if (
        layout is None
        or to_channels_last(np.empty((1, *shape), bool), layout).shape[1:] != rows.shape[1:]
    ):
        return None
    if layout == "shwc":
        return rows.reshape(*rows.shape[:3], shape[0], -1).transpose(0, 3, 1, 2, 4)
    return (rows.transpose(0, 3, 1, 2) if "chw" in layout else rows).reshape(-1, *shape)


def with_images(observations: Nest, swapped: tuple[str, ...], request: Request) -> Nest:
    """Returns [T, ...] observations whose images are channels last, and the rest in memory.

    Args:
        observations: One episode's observations.
        swapped: The keys of the images that the format stores with red and blue swapped.
        request: It keeps each key's decision, so that all episodes are read alike.
    """
    if isinstance(observations, np.ndarray) and observations.ndim < 3:
        return observations

    def converted(path: tuple[Any, ...], leaf: Any) -> Any:
        if leaf.ndim < 3 or leaf.dtype.kind not in "uif":
            return leaf
        name = _name(path)
        key = ("image", name, leaf.shape[1:], leaf.dtype)
        if key not in request.decisions:
            is_swapped = any(_matches(x, name) for x in swapped)
            request.decisions[key] = _conversion(name, leaf, is_swapped, request)
        convert = request.decisions[key]
        if convert is not None:
            return leaf.map(convert) if isinstance(leaf, Frames) else convert(leaf)
        if isinstance(leaf, Frames):
            request.spend(leaf.nbytes, name)
        return np.asarray(leaf)

    return tree.map_structure_with_path(converted, observations)


def check_flags(observations: Nest, request: Request) -> None:
    """Refuses an --image that names no observation, and so would be ignored."""
    names = [_name(path) for path, leaf in tree.flatten_with_path(observations) if leaf.ndim > 2]
    for pattern in () if request.one_of_several else request.options.images or ():
        if not any(_matches(pattern, name) for name in names):
            raise UserError(
                f"--image names {pattern!r}, and its observations with two axes or more are "
                f"{names or 'none'}"
            )


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path)) or "observations"


def _matches(pattern: str, name: str) -> bool:
    """A pattern may be the observation's key, or the column that it came from."""
    pattern, name = (x.lower().replace(".", "_").replace("/", "_") for x in (pattern, name))
    return name == "observations" or pattern.endswith(name) or fnmatch.fnmatch(name, pattern)


def _is_in_spec(shape: tuple[int, ...], spec: Any) -> bool:
    """A policy must take what its environment gives, so such an observation stays as it is."""
    return spec is not None and any(tuple(leaf.shape) == shape for leaf in tree.flatten(spec))


def _conversion(
    name: str, leaf: Any, is_swapped: bool, request: Request
) -> Callable[..., Any] | None:
    """Returns the function that makes images of a block of rows, or None if they are not images."""
    shape = leaf.shape[1:]
    given = [x for key, x in (request.options.images or {}).items() if _matches(key, name)]
    layout = given[0] if given else layout_by_shape(shape)
    if layout is None:
        return None
    if not given and not is_swapped and _is_in_spec(shape, request.observation_spec):
        return (lambda rows: rows) if layout == "hwc" else None
    if layout == "none":
        request.note("Images", f"{name} {list(shape)} is read as plain numbers")
        return lambda rows: rows.astype(np.float32)
    if _RANKS[layout] != len(shape):
        raise UserError(f"--image {name}={layout} does not describe its shape, {list(shape)}")
    sample = to_channels_last(leaf[np.unique(np.linspace(0, len(leaf) - 1, 3).astype(int))], layout)
    low, high, channels = sample.min(), sample.max(), sample.shape[-1]
    is_bytes = leaf.dtype == np.uint8
    is_depth = leaf.dtype == np.uint16 or "depth" in name.lower()
    is_colour = channels % 3 == 0 and channels <= 12 and low >= 0 and high <= 255
    if not given:
        is_large = min(sample.shape[1:3]) >= _MIN_GREY_SIDE
        if layout == "hw":
            is_image = (is_bytes and high > _MAX_CELL_CODE) or (is_large and (is_bytes or is_depth))
        else:
            is_image = is_bytes or is_depth or is_colour or (is_large and channels <= 4)
        if not is_image:
            return None
    layout = "bgr" if is_swapped and not given and shape[2:] == (3,) else layout
    to_bytes = not is_bytes and not is_depth and is_colour and high > _MAX_CELL_CODE
    dtype = (
        np.uint8 if is_bytes or to_bytes else np.uint16 if leaf.dtype == np.uint16 else np.float32
    )
    how = _DESCRIPTIONS[layout] + (f", from {leaf.dtype} of 0 to 255" if to_bytes else "")
    request.note("Images", f"{name} is {np.dtype(dtype)} {list(sample.shape[1:])}, {how} (--image)")

    def convert(rows: np.ndarray) -> np.ndarray:
        if to_bytes and rows.size and (rows.min() < 0 or rows.max() > 255):
            raise UserError(
                f"Some images of {name!r} have values outside 0 to 255. To read them as plain "
                f"numbers, give --image {name}=none."
            )
        rows = np.rint(rows) if to_bytes and rows.dtype.kind == "f" else rows
        return to_channels_last(rows.astype(dtype, copy=False), layout)

    return convert
