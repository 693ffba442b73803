"""Decides a source's rate, reports its dropped frames, and resamples its episodes to one rate."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import clocks, resampling
from tfgail.data.request import Request, abbreviated

# Fewer intervals than this do not show that an episode has a rate of its own.
_MIN_INTERVALS = 5
# Episodes of one source differ in rate if they differ by this factor. A busy recorder slows down.
_OTHER_RATE = 1.25


@dataclasses.dataclass(frozen=True)
class Timed:
    """An episode, and what its table says about it.

    Attributes:
        episode: The episode.
        times: The time of each step in seconds, if known.
        rate: The steps a second, if they are declared.
        in_other_split: Whether a column puts it in a split that was not asked for.
    """

    episode: Episode
    times: np.ndarray | None = None
    rate: float | None = None
    in_other_split: bool = False


def at_one_rate(timed: Sequence[Timed], request: Request) -> tuple[list[Episode], float | None]:
    """Returns the episodes and their rate: the one asked for, or the lowest that many have."""
    episodes, wanted = [x.episode for x in timed], request.options.rate
    times = [_rising(x) for x in timed]
    intervals = [np.zeros(0) if x is None else np.diff(x) for x in times]
    pooled = clocks.rate_of(np.concatenate([np.zeros(0), *intervals]))
    rates = [_rate(x, each, pooled) for x, each in zip(timed, intervals, strict=True)]
    _report_dropped(episodes, times, rates, request)
    known = sorted(filter(None, rates))
    if wanted is None and (not known or 2 * len(known) < len(rates)):
        return episodes, None
    if wanted is None:
        rate, leeway = known[len(known) // 5], _OTHER_RATE
        rate = float(np.median([x for x in known if rate <= x < rate * leeway]))
    else:
        rate, leeway = wanted, 1.01
        if any(x is None and own is None for x, own in zip(times, rates, strict=True)):
            raise UserError(
                "--rate resamples, and nothing says when its steps were taken. Add a 'timestamp' "
                "in seconds or an 'fps', name such a column with --column timestamp=NAME, or keep "
                "every K-th step with --every K"
            )
    groups: dict[float | None, list[int]] = {}
    for index, own in enumerate(rates):
        if max(own, rate) >= leeway * min(own, rate) if own else wanted:
            key = next((x for x in groups if x and own and resampling.is_same_rate(x, own)), own)
            groups.setdefault(key, []).append(index)
    for own, indices in groups.items():
        clock = [_clock(episodes[i], times[i], rates[i]) for i in indices]
        changed, how = resampling.resampled([episodes[i] for i in indices], clock, rate)
        for index, episode in zip(indices, changed, strict=True):
            episodes[index] = episode
        which = "It was" if len(indices) == len(timed) else f"{_listed(episodes, indices)}:"
        before = f"at {own:g} steps a second" if own else "at irregular times"
        text = f"{which} recorded {before}, and resampled to {rate:g}{how}."
        if wanted:
            request.note("Resampled", f"{text[:-1]} (--rate)")
        else:
            request.report(f"{text} --rate chooses another rate.")
    request.note("Rate", f"{rate:g} steps a second (--rate resamples)")
    return episodes, rate


def _rising(timed: Timed) -> np.ndarray | None:
    times, steps = timed.times, len(timed.episode)
    if times is None or times.size not in (steps, steps + 1):
        return None
    times = times.ravel()[:steps]
    is_rising = (np.diff(times) >= 0).all() and (steps == 1 or times[-1] > times[0])
    return times if is_rising and np.isfinite(times).all() else None


def _rate(timed: Timed, intervals: np.ndarray, pooled: float | None) -> float | None:
    """A declared rate holds unless the timestamps contradict it."""
    measured = clocks.rate_of(intervals) if len(intervals) >= _MIN_INTERVALS else None
    for rate in (timed.rate, pooled):
        if rate and (measured is None or resampling.is_same_rate(rate, measured)):
            return rate
    return measured


def _clock(episode: Episode, times: np.ndarray | None, rate: float | None) -> np.ndarray:
    """Jitter would make a step fall now before and now after a new one, so it is rounded away."""
    if rate is None:
        assert times is not None
        return times
    if times is None or not clocks.dropped_frames(times, rate):
        return np.arange(len(episode)) / rate
    return np.append(0, np.maximum(np.rint(np.diff(times) * rate), 1).cumsum()) / rate


def _report_dropped(
    episodes: Sequence[Episode],
    times: Sequence[np.ndarray | None],
    rates: Sequence[float | None],
    request: Request,
) -> None:
    counts = {
        index: count
        for index, (each, rate) in enumerate(zip(times, rates, strict=True))
        if each is not None and rate and len(each) > 1
        if (count := clocks.dropped_frames(each, rate))
    }
    if counts:
        request.report(
            f"{_listed(episodes, list(counts))}: the timestamps have gaps, where "
            f"{sum(counts.values()):,} frames were dropped. The motion jumps there, so leave out "
            "badly affected episodes with --exclude, or record with less load on the machine."
        )


def _listed(episodes: Sequence[Episode], indices: Sequence[int]) -> str:
    names = [f"{i} ({episodes[i].name})" if episodes[i].name else str(i) for i in indices]
    return f"Episode{'s' * (len(names) > 1)} {', '.join(abbreviated(names))}"
