"""The numbers of all episodes as two tables, with the statistics that the detectors share."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.episode import leaves
from tfgail.core.frames import Frames
from tfgail.core.pixels import pixels_in

# Larger arrays are pictures, scans or embeddings. They are compared on demand, and never copied.
_MAX_WIDTH = 512
_MAX_SAMPLED_ROWS, _MAX_SHARED_BYTES = 50_000, 200_000_000
# A column with no more values than this holds choices, and not measurements.
_MAX_LEVELS = 12
_MAX_WHOLE_LEVELS = 32


class Column(NamedTuple):
    """One number of the observation or of the action.

    Attributes:
        leaf: The index of its array among the nest's leaves.
        path: That array's path, joined by "/".
        element: Its flat index in that array.
        name: What messages call it.
    """

    leaf: int
    path: str
    element: int
    name: str


@dataclasses.dataclass(frozen=True)
class Table:
    """The observations or the actions of every step. Final observations are left out.

    Attributes:
        values: [steps, columns] floats.
        columns: What each column is.
        bounds: The row at which each episode starts, and then the number of rows.
    """

    values: np.ndarray
    columns: tuple[Column, ...]
    bounds: np.ndarray

    @functools.cached_property
    def episode_of(self) -> np.ndarray:
        """The index of each row's episode."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    @functools.cached_property
    def steps_left(self) -> np.ndarray:
        """The number of rows that follow each row in its episode."""
        return self.bounds[1:][self.episode_of] - np.arange(len(self.values)) - 1

    def sampled_rows(self, followers: int = 0) -> np.ndarray:
        """Returns a bounded number of the rows that have that many after them in their episode."""
        rows = np.flatnonzero(self.steps_left >= followers)
        if len(rows) <= _MAX_SAMPLED_ROWS:
            return rows
        return np.sort(np.random.default_rng(0).choice(rows, _MAX_SAMPLED_ROWS, replace=False))

    def at(self, rows: np.ndarray) -> np.ndarray:
        """Returns those rows in double precision, in which squares cannot overflow."""
        return self.values[rows].astype(np.float64)

    @functools.cached_property
    def is_choice(self) -> np.ndarray:
        """Whether each column takes only a few values, each of them many times."""
        sample = np.sort(self.values[self.sampled_rows()], 0)
        levels = 1 + (sample[1:] != sample[:-1]).sum(0)
        limit = np.where((sample == sample.round()).all(0), _MAX_WHOLE_LEVELS, _MAX_LEVELS)
        return (levels <= limit) & (levels <= max(len(sample) // 3, 2))

    @functools.cached_property
    def span(self) -> np.ndarray:
        """How far each column ranges in an episode that uses it."""
        low, high = (f.reduceat(self.values, self.bounds[:-1]) for f in (np.minimum, np.maximum))
        within = np.quantile(high.astype(np.float64) - low, 0.75, axis=0)
        return np.maximum(within, (high.max(0).astype(np.float64) - low.min(0)) / 4)

    @functools.cached_property
    def noise(self) -> np.ndarray:
        """The standard deviation of the part of each column that is new at every step."""
        rows = self.sampled_rows(2)
        if not len(rows):
            return np.zeros(len(self.columns))
        bends = np.abs(self.at(rows) - 2 * self.at(rows + 1) + self.at(rows + 2))
        # Those are the quantiles of a normal variable's size. The second sees a sensor that
        # flickers between two of its ticks, where most bends are 0.
        usual, high = np.quantile(bends, [0.5, 0.8], axis=0) / np.array([[0.674], [1.282]])
        return np.where(usual > 0, usual, high * self.is_choice) / math.sqrt(6)

    def thinned(self) -> "Table":
        """Returns evenly spaced steps of every episode, so that a large table is cheap to copy."""
        every = len(self.values) // (4 * _MAX_SAMPLED_ROWS) + 1
        if every == 1:
            return self
        is_kept = (np.arange(len(self.values)) - self.bounds[self.episode_of]) % every == 0
        bounds = np.concatenate([[0], np.cumsum(is_kept)])[self.bounds]
        return Table(self.values[is_kept], self.columns, bounds)

    def episode(self, index: int) -> np.ndarray:
        return self.values[self.bounds[index] : self.bounds[index + 1]]


_TABLES = weakref.WeakKeyDictionary[Demonstrations, dict[str, Table]]()


def table_of(demonstrations: Demonstrations, field: str) -> Table:
    """Returns `new_table`'s result, which callers share, with its statistics, unless it is huge."""
    known = _TABLES.setdefault(demonstrations, {})
    table = known.get(field) or new_table(demonstrations, field)
    if table.values.nbytes <= _MAX_SHARED_BYTES:
        table.values.flags.writeable, known[field] = False, table
    return table


def new_table(demonstrations: Demonstrations, field: str) -> Table:
    """Returns the "observations" or the "actions", without images and text."""
    episodes, metadata = demonstrations.episodes, metadata_of(demonstrations)
    whole = field.removesuffix("s")
    named = getattr(metadata, f"{whole}_elements")
    bounds = np.cumsum([0, *map(len, episodes)])
    arrays = [leaves(getattr(episode, field)) for episode in episodes]
    columns, blocks = [], [np.zeros((bounds[-1], 0), np.float32)]
    for leaf, (keys, first) in enumerate(tree.flatten_with_path(getattr(episodes[0], field))):
        size, path = math.prod(first.shape[1:]), "/".join(map(str, keys))
        if not size or not is_tabled(first):
            continue
        names = named.get(path, ())
        if len(names) != size:
            names = [(path or whole) + (f"[{i}]" if first.ndim > 1 else "") for i in range(size)]
        columns += [Column(leaf, path, index, name) for index, name in enumerate(names)]
        parts = [x[leaf][: len(e)] for x, e in zip(arrays, episodes, strict=True)]
        blocks.append(np.concatenate(parts, dtype=np.float32).reshape(-1, size))
    return Table(np.hstack(blocks), tuple(columns), bounds)


def is_tabled(array: Any) -> bool:
    """Returns whether an episode's array is among a table's columns."""
    if isinstance(array, Frames) or array.dtype == object:
        return False
    return math.prod(array.shape[1:]) <= _MAX_WIDTH and not pixels_in("", array)


def runs_of(mask: np.ndarray, bounds: np.ndarray) -> list[tuple[int, int]]:
    """Returns the start and the stop of each run of true rows. No run crosses an episode's end."""
    before, after = np.roll(mask, 1), np.roll(mask, -1)
    before[bounds[:-1]] = after[bounds[1:] - 1] = False
    starts, lasts = np.flatnonzero(mask & ~before), np.flatnonzero(mask & ~after)
    return list(zip(starts.tolist(), (lasts + 1).tolist(), strict=True))


def standardized(values: np.ndarray) -> np.ndarray:
    """Returns the columns with a mean of 0 and a deviation of 1, or as zeros if constant."""
    centred = values - values.mean(0)
    deviation = centred.std(0)
    return centred / np.where(deviation > 1e-9 * np.abs(values).max(0), deviation, np.inf)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the correlation of each column of `first` with each column of `second`."""
    return standardized(first).T @ standardized(second) / len(first)


def names(table: Table, columns: Sequence[int] | np.ndarray) -> str:
    """Lists the first few of those columns."""
    shown = ", ".join(table.columns[index].name for index in columns[:6])
    return shown + (f" and {len(columns) - 6} more" if len(columns) > 6 else "")
