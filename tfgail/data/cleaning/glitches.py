"""Finds impossible readings, such as a sensor's error code, and fills them in.

A reading is impossible if it lies far beyond all others of its column, with nothing in between.
A heavy tail has no such gap, and a contact force or a rare command recurs from episode to episode.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tree

from tfgail.core.angles import Angle, nearest
from tfgail.core.episode import Episode, leaves
from tfgail.data.cleaning.signals import Table, runs_of

_BULK = 0.05
# Distances from the bulk are in its widths. An impossible reading is at least this far, and this
# many times as far as any possible one.
_MIN_DISTANCE, _MIN_GAP = 2.0, 3.0
# It is also a jump of this many of the column's largest usual steps, or else this far and large.
_MIN_JUMP, _VERY_FAR, _VERY_LARGE = 10.0, 30.0, 999.0
_MAX_EPISODE_SHARE = 1 / 3
# Drivers write these for "no reading". They count however often, at this many widths from the rest.
_CODES = (*(10**n - 1 for n in range(3, 8)), 2**15 - 1, 2**15, 2**16 - 1)
_LEAST_HUGE_CODE, _CODE_DISTANCE = 2e9, 5.0
_MAX_MENDED_STEPS, _MAX_MENDED_SHARE = 3, 0.1


def find_glitches(table: Table) -> np.ndarray:
    """Returns whether each cell is impossible."""
    wrong = np.zeros(table.values.shape, bool)
    if len(table.values) < 1 / _BULK or not table.columns:
        return wrong
    lows, highs = np.quantile(table.at(table.sampled_rows()), [_BULK, 1 - _BULK], axis=0)
    widths = np.where(highs > lows, highs - lows, np.maximum(np.abs(highs), 1))
    least, most = table.values.min(0), table.values.max(0)
    for index in np.flatnonzero(np.maximum(most, -least) >= min(_CODES)):
        wrong[:, index] = _codes(table.values[:, index].astype(np.float64))
    for index in np.flatnonzero(np.maximum(most - highs, lows - least) > _MIN_DISTANCE * widths):
        values = table.values[:, index].astype(np.float64)
        distances = np.maximum(values - highs[index], lows[index] - values) / widths[index]
        tail = np.concatenate([[0], np.sort(distances[distances > 0])])
        gaps = (tail[1:] > _MIN_DISTANCE) & (1 + tail[1:] > _MIN_GAP * (1 + tail[:-1]))
        is_measured = highs[index] > lows[index] and not table.is_choice[index]
        # A signal that recurs may lie between the bulk and a glitch, so try each gap.
        for edge in tail[1:][gaps]:
            outside = distances >= edge
            is_absurd = edge > _VERY_FAR and np.abs(values[outside]).min() >= _VERY_LARGE
            if (is_absurd and _is_rare(table, outside)) or (
                is_measured and _are_spikes(table, values, outside)
            ):
                wrong[:, index] |= outside
                break
    return wrong


def beyond_mending(wrong: np.ndarray, table: Table) -> list[int]:
    """Returns the episodes in which too many successive readings are impossible."""
    lengths, lost = np.diff(table.bounds), set()
    for start, stop in runs_of(wrong.any(1), table.bounds):
        length = lengths[episode := int(table.episode_of[start])]
        if stop - start > min(max(_MAX_MENDED_STEPS, _MAX_MENDED_SHARE * length), length - 1):
            lost.add(episode)
    return sorted(lost)


def mended(
    episodes: Sequence[Episode],
    field: str,
    table: Table,
    wrong: np.ndarray,
    angles: dict[int, Angle],
) -> list[Episode]:
    """Returns the episodes with those cells interpolated. `table` has its `angles` unwrapped."""
    result = list(episodes)
    for index in np.unique(table.episode_of[wrong.any(1)]).tolist():
        cells, nest = (
            wrong[table.bounds[index] : table.bounds[index + 1]],
            getattr(result[index], field),
        )
        arrays = list(leaves(nest))
        for place in np.flatnonzero(cells.any(0) & ~cells.all(0)).tolist():
            bad, good = np.flatnonzero(cells[:, place]), np.flatnonzero(~cells[:, place])
            known, column = table.episode(index)[good, place], table.columns[place]
            filled = np.interp(bad, good, known)
            if table.is_choice[place]:
                filled = known[(np.searchsorted(good, bad) - 1).clip(0)]
            if angle := angles.get(place):
                filled = nearest(filled, angle.start + angle.period / 2, angle.period)
            array = arrays[column.leaf] = arrays[column.leaf].copy()
            array.reshape(len(array), -1)[bad, column.element] = (
                filled if array.dtype.kind == "f" else filled.round()
            )
        result[index] = dataclasses.replace(
            result[index], **{field: tree.unflatten_as(nest, arrays)}
        )
    return result


def _codes(values: np.ndarray) -> np.ndarray:
    """Returns whether each value is an error code among measurements."""
    is_code = np.isin(np.abs(values), _CODES) | (np.abs(values) >= _LEAST_HUGE_CODE)
    rest = values[~is_code]
    if not is_code.any() or len(np.unique(rest)) < 1 / _BULK:
        return np.zeros(len(values), bool)
    distances = np.maximum(values - rest.max(), rest.min() - values)
    return is_code & (distances > _CODE_DISTANCE * np.ptp(rest))


def _is_rare(table: Table, outside: np.ndarray) -> bool:
    """Returns whether such values come in a few runs, and in few of the episodes."""
    episodes = len(table.bounds) - 1
    few_runs = max(3, episodes // 3, len(outside) // 1000)
    is_spread = len(np.unique(table.episode_of[outside])) - 1 >= _MAX_EPISODE_SHARE * episodes
    return len(runs_of(outside, table.bounds)) <= few_runs and not is_spread


def _are_spikes(table: Table, values: np.ndarray, outside: np.ndarray) -> bool:
    runs = runs_of(outside, table.bounds)
    if any(stop - start > _MAX_MENDED_STEPS for start, stop in runs):
        return False
    steps, within = np.abs(np.diff(values)), table.steps_left[:-1] > 0
    usual = steps[within & ~outside[1:] & ~outside[:-1]]
    jumps = steps[within & (outside[1:] != outside[:-1])]
    if not len(usual) or not len(jumps) or jumps.min() < _MIN_JUMP * np.quantile(usual, 0.99):
        return False
    if _is_rare(table, outside):
        return True
    # Episodes that often begin or end far off show a start that is quickly corrected, or a crash.
    if np.isin(runs, table.bounds).any(1).mean() > 0.5:
        return False
    # A position cannot jump there and back however often it seems to. A force or a trigger can.
    return bool(np.quantile(usual, 0.9) < 0.25 * values[~outside].std())
