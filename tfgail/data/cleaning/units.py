"""Finds episodes that were recorded in other units than the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfgail.data.cleaning.signals import Table

_FACTORS = {
    10.0: "millimetres against centimetres",
    25.4: "millimetres against inches",
    39.37: "inches against metres",
    180 / math.pi: "degrees against radians",
    100.0: "centimetres against metres, or percent against fractions",
    1000.0: "millimetres against metres",
}
# Beyond the greatest ratio, a number moves in some episodes and is rounding error in the others.
_MIN_RATIO, _MAX_RATIO, _SLACK = 8.0, 2e4, 1.3


class Mismatch(NamedTuple):
    """In those `episodes`, these `columns` are about `ratio` times what they are in the others."""

    episodes: list[int]
    columns: list[int]
    ratio: float

    @property
    def cause(self) -> str:
        """The usual change of units that is nearest to the ratio, as a clause, or nothing."""
        ratio = max(self.ratio, 1 / self.ratio)
        nearest = min(_FACTORS, key=lambda factor: abs(math.log(factor / ratio)))
        return f", like {_FACTORS[nearest]}" if 1 / _SLACK < nearest / ratio < _SLACK else ""


def find_mismatch(table: Table, sources: Sequence[Sequence[int]]) -> Mismatch | None:
    """Compares each source with the others, and then the two sides of the widest gap in size.

    A change of units multiplies a column's size, its range and its steps alike, which another task
    or a slower operator does not.
    """
    count, columns = len(table.bounds) - 1, np.flatnonzero(~table.is_choice)
    if count < 2 or not len(columns):
        return None
    starts, lengths = table.bounds[:-1], np.diff(table.bounds)[:, None]
    values = table.values[:, columns]
    sizes = np.add.reduceat(np.abs(values), starts, dtype=np.float64) / lengths
    changes = np.abs(np.diff(values, axis=0, append=values[-1:])) * (table.steps_left > 0)[:, None]
    steps = np.add.reduceat(changes, starts, dtype=np.float64) / lengths
    groups = [(list(source), True) for source in sources if 0 < len(source) < count]
    moves = (steps > 0).all(0)
    if moves.any():
        scores = np.log(sizes[:, moves] * steps[:, moves]).mean(1)
        order = np.argsort(scores)
        cut = int(np.diff(scores[order]).argmax()) + 1
        groups.append((sorted(min(order[:cut], order[cut:], key=len).tolist()), False))
    for group, is_source in sorted(groups, key=lambda x: (not x[1], len(x[0]), -x[0][0])):
        inside = np.isin(np.arange(count), group)
        with np.errstate(divide="ignore", invalid="ignore"):
            size, step = (
                np.log(np.median(x[inside], 0) / np.median(x[~inside], 0)) for x in (sizes, steps)
            )
            differs = (np.abs(size) > math.log(_MIN_RATIO)) & (np.abs(size) < math.log(_MAX_RATIO))
            differs &= np.abs(size - step) < np.abs(size) / 3
        apart = (sizes[inside].min(0) > sizes[~inside].max(0)) | (
            sizes[inside].max(0) < sizes[~inside].min(0)
        )
        # One quiet episode is no evidence, unless most of its numbers say the same.
        needed = 1 if is_source else max(2, moves.sum() / (4 if len(group) > 2 else 2))
        if (differs & apart).sum() >= needed and (is_source or _is_distinct(scores, inside)):
            ratio = _ratio(values, table, inside, differs & apart, step)
            found = Mismatch(group, columns[differs & apart].tolist(), ratio)
            if is_source or found.cause or (differs & apart).sum() > moves.sum() / 2:
                return found
    return None


def _is_distinct(scores: np.ndarray, inside: np.ndarray) -> bool:
    """Returns whether the two sides lie much farther apart than their own episodes do."""
    gap = abs(np.median(scores[inside]) - np.median(scores[~inside]))
    return bool(gap > 6 * max(scores[inside].std(), scores[~inside].std()))


def _ratio(
    values: np.ndarray, table: Table, inside: np.ndarray, columns: np.ndarray, step: np.ndarray
) -> float:
    rows = inside[table.episode_of]
    ours, theirs = (np.abs(values[x][:, columns]).mean(0, np.float64) for x in (rows, ~rows))
    return float(np.exp(np.median([*np.log(ours / theirs), *step[columns]])))
