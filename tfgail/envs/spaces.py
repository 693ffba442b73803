"""Gymnasium spaces as TF-Agents specs."""

from typing import Any

import numpy as np
from gymnasium import spaces
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfgail.core.errors import UserError


def spec_of(space: spaces.Space, name: str) -> Any:
    """Returns the spec of `space`. Every float becomes float32."""
    if isinstance(space, spaces.Discrete):
        return BoundedArraySpec((), np.int64, space.start, space.start + space.n - 1, name)
    if isinstance(space, spaces.MultiDiscrete):
        highest = space.start + space.nvec - 1
        return BoundedArraySpec(space.shape, np.int64, space.start, highest, name)
    if isinstance(space, spaces.MultiBinary):
        return BoundedArraySpec(space.shape, np.int64, 0, 1, name)
    if isinstance(space, spaces.Box):
        dtype = np.dtype(space.dtype)
        if dtype.kind != "f":
            dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
            return BoundedArraySpec(space.shape, dtype, space.low, space.high, name)
        largest = np.finfo(np.float32).max
        low, high = (
            np.clip(b.astype(np.float64), -largest, largest) for b in (space.low, space.high)
        )
        return BoundedArraySpec(space.shape, np.float32, low, high, name)
    if isinstance(space, spaces.Text):
        return ArraySpec((), object, name)
    if isinstance(space, spaces.Dict):
        return {key: spec_of(part, f"{name}/{key}") for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(spec_of(part, f"{name}/{i}") for i, part in enumerate(space.spaces))
    raise UserError(
        f"The environment's {name} is a {type(space).__name__} space. Wrap the environment so "
        "that it uses Box, Discrete, MultiDiscrete, MultiBinary, Text, Dict or Tuple spaces."
    )
