"""What timestamps say: the rate of a recording, and where frames were dropped."""

import contextlib
import re
import warnings
from typing import Any

import numpy as np

from tfgail.data import units

# Rates that differ by less than this factor are one rate, measured twice.
SAME_RATE = 1.1
# Seconds since 1970 exceed 1e8, so their size shows which part of a second a count is in.
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e8, 1.0))
# With no unit, steps that are further apart than this could be in milliseconds.
_MAX_UNLABELLED_PERIOD = 1.5
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d")


def seconds_of(values: Any, unit: str | None) -> np.ndarray | None:
    """Returns timestamps in seconds, or None if they are not times or their unit is unknown."""
    if not isinstance(values, np.ndarray) or not values.ndim or values.size < 2:
        return None
    if values.dtype.kind in "OU" and _DATE.match(str(values.flat[0])):
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            values = values.astype("datetime64[us]")  # It warns that it drops the time zone.
    if values.dtype.kind in "mM":
        return (values - values.flat[0]) / np.timedelta64(1, "s")
    if values.dtype.kind in "OU":
        with contextlib.suppress(ValueError, TypeError):
            values = values.astype(np.float64)
    if values.dtype.kind not in "iuf":
        return None
    times = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    if len(known := times[~np.isnan(times)]) < 2:
        return None
    if unit is not None:
        scale = units.factor(unit, "s")
        return None if scale is None else times * scale
    for least, scale in _EPOCH_UNITS:
        if np.median(known) > least:
            return times * scale
    steps, is_counter = np.abs(np.diff(known)), (known == np.round(known)).all()
    return None if is_counter or not np.median(steps) <= _MAX_UNLABELLED_PERIOD else times


def rate_of(intervals: np.ndarray) -> float | None:
    """Returns the steps a second, or None if the steps come at no regular rate."""
    if not len(intervals) or not (period := np.median(intervals)) > 0:
        return None
    regular = intervals[np.abs(intervals - period) < 0.6 * period]
    if len(regular) < 0.7 * len(intervals):
        return None
    rate = 1 / regular.mean()
    error = max(0.005, 2 * regular.std() * rate / np.sqrt(len(regular)))
    return float(round(rate) if abs(rate - round(rate)) < error * rate else f"{rate:.4g}")


def dropped_frames(times: np.ndarray, rate: float) -> int:
    """Counts the missing steps. One that is merely late is followed by a short interval."""
    periods = np.diff(times) * rate
    neighbours = np.minimum(np.append(1, periods[:-1]), np.append(periods[1:], 1))
    is_gap = (periods > 1.7) & (periods + neighbours > 2.5)
    return int(np.rint(periods[is_gap] - 1).sum())
