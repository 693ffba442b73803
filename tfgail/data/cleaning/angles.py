"""Finds the numbers that wrap around, in radians, degrees or an encoder's ticks."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from tfgail.core.angles import Angle, nearest
from tfgail.data.cleaning.signals import Table, names

_PERIODS = (2 * math.pi, 360, *(2**bits for bits in range(8, 21)), 1000, 2000, 3600, 4000, 36000)
# Nearly all values lie within one turn, and nearly all steps are under this fraction of it.
_NEARLY_ALL, _MAX_STEP = 0.99, 0.25
# Another number of ticks is believed if the column wraps at least this often.
_MIN_WRAPS_FOR_ANY_PERIOD = 3
# A gripper that slams between its limits rests exactly at each for more than this share of steps.
_MAX_SHARE_AT_LIMITS = 0.05
_MIN_GAP = 0.03


def find_angles(table: Table, field: str) -> dict[int, Angle]:
    """Returns the angles among the table's columns, by column."""
    within, found = table.steps_left[:-1] > 0, {}
    for index in np.flatnonzero(~table.is_choice & (table.span > 1)).tolist():
        values = table.values[:, index].astype(np.float64)
        changes = np.where(within, np.diff(values), 0)
        if np.abs(changes).max(initial=0) < (1 - _MAX_STEP) * min(_PERIODS) or _slams(values):
            continue
        if turn := _turn(values, changes):
            column = table.columns[index]
            arc = _arc(values, within, *turn)
            found[index] = Angle(field, column.path, column.element, turn[0], *arc, turn[1])
    return found


def unwrapped(table: Table, angles: dict[int, Angle]) -> Table:
    """Returns the table with each angle continuous within each episode."""
    if not angles:
        return table
    values = table.values.copy()
    for index, angle in angles.items():
        column = values[:, index]
        is_reading = _inside(column, angle.period, angle.start)
        turned = nearest(column.astype(np.float64), angle.centre, angle.period)
        if angle.goes_round:
            for part in np.split(np.arange(len(column)), table.bounds[1:-1]):
                part = part[is_reading[part]]
                turned[part] = np.unwrap(turned[part], period=angle.period)
        column[is_reading] = turned[is_reading]
    return dataclasses.replace(table, values=values)


def describe(table: Table, angles: dict[int, Angle]) -> Iterator[str]:
    """Yields a sentence for each period."""
    for period in sorted({angle.period for angle in angles.values()}):
        columns = [index for index, angle in angles.items() if angle.period == period]
        turn = {2 * math.pi: "2 pi", 360: "360 degrees"}.get(period, f"{period:g} ticks")
        yield (
            f"Learned as angles, since they wrap around by {turn}: {names(table, columns)}. "
            "--keep angles reads them as plain numbers."
        )


def _slams(values: np.ndarray) -> bool:
    shares = (np.mean(values == limit) for limit in (values.min(), values.max()))
    return bool(min(shares) > _MAX_SHARE_AT_LIMITS)


def _inside(values: np.ndarray, period: float, start: float) -> np.ndarray:
    return np.abs(values - start - period / 2) <= 0.505 * period


def _turn(values: np.ndarray, changes: np.ndarray) -> tuple[float, float] | None:
    """Returns the period, and the start of the recorded turn, that best explain the jumps."""
    bulk = float(np.quantile(np.abs(values), _NEARLY_ALL))
    periods = [float(x) for x in _PERIODS if bulk <= 1.01 * x and x <= 3 * bulk]
    jumps = np.flatnonzero(np.abs(changes[1:]) > 0.75 * bulk) + 1
    if bulk > 100 and len(jumps) >= _MIN_WRAPS_FOR_ANY_PERIOD:
        # Motion carries on across a wrap, so the jump differs from the step before by a turn.
        own = float(round(np.median(np.abs(changes[jumps] - changes[jumps - 1]))))
        rounded = float(f"{own:.2g}")
        own = rounded if abs(rounded - own) < 0.005 * own else own
        if own and not any(abs(period - own) < 0.005 * own for period in periods):
            periods.append(own)
    turns = [(period, start) for period in periods for start in (0.0, -period / 2)]
    errors = [_error(values, changes, *turn) for turn in turns]
    return turns[int(np.argmin(errors))] if turns and min(errors) < math.inf else None


def _error(values: np.ndarray, changes: np.ndarray, period: float, start: float) -> float:
    """Returns how roughly the column moves across its wraps, or infinity if it is no such angle."""
    inside = _inside(values, period, start)
    if inside.mean() < _NEARLY_ALL:
        return math.inf
    changes = np.where(inside[1:] & inside[:-1], changes, 0)
    steps, wraps = nearest(changes, 0, period), np.abs(changes) > period / 2
    if not wraps.any() or wraps.all() or np.mean(np.abs(steps) < _MAX_STEP * period) < _NEARLY_ALL:
        return math.inf
    usual = max(2 * np.quantile(np.abs(steps[~wraps]), _NEARLY_ALL), period / 250)
    if np.mean(np.abs(steps[wraps]) <= min(usual, _MAX_STEP * period)) < 0.8:
        return math.inf
    return float(np.median(np.abs(steps - np.roll(steps, 1))[wraps]))


def _arc(
    values: np.ndarray, within: np.ndarray, period: float, start: float
) -> tuple[float, float]:
    """Returns the centre and the reach of the part of the circle that the column visits."""
    inside = _inside(values, period, start)
    around = np.sort((values[inside] - start) % period + start)
    gaps = np.diff(around, append=around[0] + period)
    widest = int(gaps.argmax())
    centre = (around[widest] + gaps[widest] / 2 + period / 2 - start) % period + start
    jumps = np.abs(np.diff(nearest(values, centre, period))) > period / 2
    if gaps[widest] < _MIN_GAP * period or (jumps & within & inside[1:] & inside[:-1]).any():
        return start + period / 2, period / 2
    return float(centre), float(period - gaps[widest]) / 2
