"""Brings episodes to another number of steps a second, so that they still take the same path."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Episode, each, has_final, leaves
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames
from tfgail.data import clocks
from tfgail.data.cleaning.action_kinds import Kind, action_kinds
from tfgail.data.cleaning.signals import table_of

_SAMPLE_STEPS = 20_000
# A higher rate only repeats steps, so a far higher one is a mistake.
_MAX_REPEATS = 20
# This part of a step absorbs the rounding of timestamps.
_ROUNDING = 0.01


# How several steps of each kind of action become one.
_COMBINED = {
    Kind.OTHER: "taken at each new step",
    Kind.TARGET: "position targets, taken at the end of each new step",
    Kind.CHANGE: "changes, added up over each new step",
    Kind.VELOCITY: "velocities, averaged over each new step",
    None: "brief pulses, which are kept",
}
# For each of the actions' arrays and each of its numbers: its kind, or None and a pulse's value.
_Kinds = list[list[tuple[Kind | None, Any]]]


def at_rate(demonstrations: Demonstrations, rate: float, name: str) -> Demonstrations:
    """Resamples demonstrations, with a finding, if they are known to have another rate."""
    metadata = metadata_of(demonstrations)
    if metadata.rate is None or is_same_rate(metadata.rate, rate):
        return demonstrations
    times = [np.arange(len(episode)) / metadata.rate for episode in demonstrations.episodes]
    episodes, how = resampled(demonstrations.episodes, times, rate)
    finding = (
        f"{name} was recorded at {metadata.rate:g} steps a second, and is resampled to "
        f"{rate:g}{how}. --rate chooses another rate."
    )
    return with_episodes(
        demonstrations, episodes, rate=rate, findings=(*metadata.findings, finding)
    )


def is_same_rate(first: float, second: float) -> bool:
    """Returns whether two rates differ by no more than a clock's error."""
    return max(first, second) < clocks.SAME_RATE * min(first, second)


def resampled(
    episodes: Sequence[Episode], times: Sequence[np.ndarray], rate: float
) -> tuple[list[Episode], str]:
    """Returns the episodes at `rate`, and a clause that says how their actions were combined.

    Each new step has the latest observation that is not in its future.

    Args:
        episodes: The episodes.
        times: For each episode, the rising time of each step, in seconds.
        rate: The steps a second that are wanted.
    """
    intervals = np.concatenate([np.diff(x) for x in times])
    period = float(np.median(intervals)) if intervals.any() else 1 / rate
    span = sum(x[-1] - x[0] + period for x in times)
    if span * rate > _MAX_REPEATS * sum(map(len, times)):
        raise UserError(
            f"At {rate:g} steps a second, each recorded step would be repeated over {_MAX_REPEATS} "
            "times. Give a lower --rate."
        )
    kinds = _kinds(episodes, 1 / (period * rate))
    found = [
        how for kind, how in _COMBINED.items() if any(kind is x for row in kinds for x, _ in row)
    ]
    how = f" (its actions are {'; and '.join(found)})" if found else ""
    pairs = zip(episodes, times, strict=True)
    return [_episode(e, (x - x[0]) * rate, period * rate, kinds) for e, x in pairs], how


def _episode(episode: Episode, starts: np.ndarray, period: float, kinds: _Kinds) -> Episode:
    """`starts` and `period` are measured in new steps."""
    edges = np.append(starts, starts[-1] + period)
    ticks = np.arange(max(int(np.ceil(edges[-1] - _ROUNDING)), 1) + 1)
    first = np.searchsorted(starts, ticks[:-1] + _ROUNDING, "right") - 1
    last = np.maximum(np.searchsorted(starts, ticks[1:] - _ROUNDING, "right") - 1, first)

    def totals(values: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(ticks, edges, np.append(0, np.cumsum(values, dtype=np.float64))))

    def combined(values: np.ndarray, kind: Kind | None, pulse: Any) -> np.ndarray:
        if kind is Kind.CHANGE:
            return totals(values)
        if kind is Kind.VELOCITY:
            return totals(values * np.diff(edges)) / totals(np.diff(edges))
        if kind is None:
            counts = np.append(0, np.cumsum(values == pulse))
            return np.where(counts[last + 1] > counts[first], pulse, values[first])
        return values[last if kind is Kind.TARGET else first]

    actions = []
    for leaf, row in zip(leaves(episode.actions), kinds, strict=True):
        new = leaf[first].copy()
        for index, (kind, pulse) in enumerate(row):
            new.reshape(len(new), -1)[:, index] = combined(_flat(leaf)[:, index], kind, pulse)
        actions.append(new)
    seen = np.append(first, len(episode)) if has_final(episode) else first
    return dataclasses.replace(
        episode,
        observations=each(
            lambda x: x.take(seen) if isinstance(x, Frames) else x[seen], episode.observations
        ),
        actions=tree.unflatten_as(episode.actions, actions),
        rewards=None if episode.rewards is None else totals(episode.rewards),
    )


def _flat(leaf: np.ndarray) -> np.ndarray:
    return leaf.reshape(len(leaf), int(np.prod(leaf.shape[1:])))


def _kinds(episodes: Sequence[Episode], ratio: float) -> _Kinds:
    count = np.searchsorted(np.cumsum([len(e) for e in episodes]), _SAMPLE_STEPS) + 1
    sample = Demonstrations(episodes[: int(count)])
    observations, actions = (table_of(sample, x) for x in ("observations", "actions"))
    places = ((column.leaf, column.element) for column in actions.columns)
    known = dict(zip(places, action_kinds(observations, actions), strict=True))

    def kind(values: np.ndarray, place: tuple[int, int]) -> tuple[Kind | None, Any]:
        if (pulse := _pulse(values, ratio)) is not None:
            return None, pulse
        return known.get(place, Kind.OTHER) if values.dtype.kind == "f" else Kind.OTHER, None

    arrays = zip(*(leaves(episode.actions) for episode in sample.episodes), strict=True)
    return [
        [kind(x, (leaf, at)) for at, x in enumerate(_flat(np.concatenate(parts)).T)]
        for leaf, parts in enumerate(arrays)
    ]


def _pulse(action: np.ndarray, ratio: float) -> Any:
    """Returns the rarer of two values if it is held so briefly that new steps could miss it."""
    values, counts = np.unique(action, return_counts=True)
    if len(values) != 2:
        return None
    is_rare = action == values[counts.argmin()]
    runs = np.count_nonzero(np.diff(is_rare, prepend=False) & is_rare)
    is_brief = counts.min() < runs * ratio and 4 * runs * ratio <= len(action)
    return values[counts.argmin()] if is_brief else None
