"""Converts between Gymnasium's spaces and TF-Agents' specs."""

import string
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfgail.core.errors import UserError

_MAX_TEXT_LENGTH = 100_000


def specs_of(env: gymnasium.Env) -> tuple[Any, Any]:
    """Returns the observation spec and the action spec."""
    return spec_of(env.observation_space, "observation"), spec_of(env.action_space, "action")


def spec_of(space: spaces.Space, name: str) -> Any:
    """Returns the spec of `space`. Floats become float32, unless the space was made from a spec."""
    if (spec := getattr(space, "array_spec", None)) is not None:
        return spec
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


def space_of(spec: Any) -> spaces.Space:
    """Returns the space of a nest of array specs, from which `spec_of` gives the same arrays."""
    if isinstance(spec, Mapping):
        return spaces.Dict({key: space_of(part) for key, part in spec.items()})
    if isinstance(spec, list | tuple):
        return spaces.Tuple(map(space_of, spec))
    if not isinstance(spec, ArraySpec):
        raise UserError(f"A PyEnvironment's specs must be ArraySpecs, and {spec!r} is not.")
    dtype, is_bounded = np.dtype(spec.dtype), isinstance(spec, BoundedArraySpec)
    space: Any
    if dtype.kind in "OSU":
        space = spaces.Text(_MAX_TEXT_LENGTH, min_length=0, charset=string.printable)
        spec = ArraySpec((), object, spec.name)
    elif is_bounded and dtype.kind == "i" and not spec.shape and spec.maximum < 2**31 - 1:
        space = spaces.Discrete(int(spec.maximum) - int(spec.minimum) + 1, start=int(spec.minimum))
    else:
        bounds = (spec.minimum, spec.maximum) if is_bounded else _range_of(dtype)
        low, high = (np.full(spec.shape, bound, dtype) for bound in bounds)
        space = spaces.Box(low, high, spec.shape, dtype.type)
    space.array_spec = spec
    return space


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
