"""Questions about TF-Agents specs, of either the array or the tensor kind."""

import math
from typing import Any

import numpy as np
import tensorflow as tf


def numpy_dtype(spec: Any) -> np.dtype:
    return np.dtype(tf.as_dtype(spec.dtype).as_numpy_dtype)


def is_text(spec: Any) -> bool:
    return numpy_dtype(spec).kind == "O"


def size(spec: Any) -> int:
    """Returns the count of numbers in one value of a nest of specs."""
    return sum(math.prod(leaf.shape) for leaf in tf.nest.flatten(spec))


def describe(spec: Any) -> str:
    """Returns a nest's dtypes and shapes on one line, as in "float32[3] and int64[]"."""
    return " and ".join(f"{numpy_dtype(x)}{list(x.shape)}" for x in tf.nest.flatten(spec))


def is_continuous(spec: Any) -> bool:
    return numpy_dtype(spec).kind == "f"


def bounds(spec: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and highest values, in the spec's shape; infinite where there is no bound.

    A bound near the largest float is how many environments spell "none".
    """
    low, high = (
        np.broadcast_to(np.asarray(getattr(spec, name, default), np.float64), tuple(spec.shape))
        for name, default in (("minimum", -np.inf), ("maximum", np.inf))
    )
    return np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)


def centre_and_radius(spec: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the flat affine map from [-1, 1] onto the bounds; without any, a radius of 1."""
    low, high = (bound.reshape(-1) for bound in bounds(spec))
    bounded = np.isfinite(low) & np.isfinite(high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    radius = np.where(high > low, (high - low) / 2, 1)
    return ((low + high) / 2).astype(np.float32), radius.astype(np.float32)
