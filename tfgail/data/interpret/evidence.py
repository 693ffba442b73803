"""Measurements of arrays that tell one reading from another."""

from typing import Any

import numpy as np

from tfgail.core.episode import Nest, leaves

_SAMPLE_ROWS = 2000
# Successive values in no order have a von Neumann ratio of about 1, and those in time far less.
_SMOOTH, _UNORDERED, _MIN_SMOOTH_LENGTH = 0.6, 0.75, 5


def numeric_leaves(nest: Nest) -> list[np.ndarray]:
    """Returns the arrays of numbers that are in memory."""
    return [x for x in leaves(nest) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"]


def links(observations: Nest, later: Nest, lag: int = 1) -> np.ndarray | None:
    """Returns, for each row t but the last `lag`, whether `later[t]` is `observations[t + lag]`.

    The result is None if there is nothing to compare.
    """
    pairs = list(zip(numeric_leaves(observations), numeric_leaves(later), strict=False))
    if not pairs or any(x.shape != y.shape or x.ndim < 1 or len(x) <= lag for x, y in pairs):
        return None
    linked = np.ones(len(pairs[0][0]) - lag, bool)
    for now, after in pairs:
        x, y = now[lag:].reshape(len(linked), -1), after[:-lag].reshape(len(linked), -1)
        differ = np.unique(np.flatnonzero(x != y) // x.shape[1])
        if x.dtype.kind == "f":  # One of the two may have been stored with less precision.
            margin = 1e-3 * np.nan_to_num(x[:_SAMPLE_ROWS].astype(np.float64)).std(0)
            same = np.abs(x[differ] - y[differ]) <= 2e-3 * np.abs(x[differ]) + margin
            differ = differ[~same.all(1)]
        linked[differ] = False
    return linked


def linked_fraction(observations: Any, later: Any, axis: int = 0, lag: int = 1) -> float | None:
    """Returns the fraction of a sample of rows that `links` holds for, along `axis`."""
    pair = [numeric_leaves(nest)[:1] for nest in (observations, later)]
    if not all(pair) or any(x[0].ndim <= axis for x in pair):
        return None
    now, after = ((x[0][0] if axis else x[0])[: _SAMPLE_ROWS + lag] for x in pair)
    linked = links(now, after, lag)
    return None if linked is None else float(linked.mean())


def are_transitions(observations: Nest, later: Nest) -> bool:
    """Returns whether each row of `later` follows its own observation, in whatever order they are.

    It does if it is some other row's observation, or is nearer to its own than to the next row's.
    """
    now, after = (numeric_leaves(nest)[0] for nest in (observations, later))
    now, after = now.reshape(len(now), -1), after[:_SAMPLE_ROWS].reshape(-1, now[0].size)
    known = {hash(row.tobytes()) for row in now}
    if np.mean([hash(row.tobytes()) in known for row in after.astype(now.dtype)]) > 0.5:
        return True
    sample, after = now[: len(after)].astype(np.float64), after[:-1]
    own, following = (np.linalg.norm(after - x, axis=1) for x in (sample[:-1], sample[1:]))
    return len(own) >= 20 and bool((own < following).mean() > 0.85)


def smooth_axis(observations: Nest) -> int | None:
    """Returns which of the first two axes changes gradually, as time does, if just one does."""
    arrays = [x for x in numeric_leaves(observations) if x.ndim >= 2]
    if not arrays:
        return None
    sample = min(arrays, key=np.size)[:200, :200]
    sample = sample.reshape(*sample.shape[:2], -1)[..., :64].astype(np.float64)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    ratios = [_von_neumann_ratio(np.moveaxis(sample, axis, 0)) for axis in (0, 1)]
    for axis in (0, 1):
        is_long = sample.shape[axis] >= _MIN_SMOOTH_LENGTH and sample.size >= 30
        # The ratio of a very short axis is mostly chance.
        is_alone = ratios[1 - axis] > _UNORDERED or sample.shape[1 - axis] < _MIN_SMOOTH_LENGTH
        if is_long and ratios[axis] < _SMOOTH and is_alone:
            return axis
    return None


def _von_neumann_ratio(values: np.ndarray) -> float:
    """Returns the mean squared difference along the first axis, over twice the variance."""
    variance = values.var(0, ddof=1).mean(0) if len(values) > 1 else np.zeros(1)
    if not variance.any():
        return 1.0
    differences = np.square(np.diff(values, axis=0)).mean((0, 1))
    return float(np.mean(differences[variance > 0] / variance[variance > 0]) / 2)


def blank_rows(nest: Nest, rank: int) -> np.ndarray | None:
    """Returns whether each step, over `rank` leading axes, holds only zeros or only NaN."""
    parts = [x.reshape(*x.shape[:rank], -1) for x in numeric_leaves(nest)]
    blank = [(x == 0).all(-1) | (x != x).all(-1) for x in parts]
    return np.all(blank, 0) if blank else None
