"""Decides whether episodes that have no end flag terminated, or were cut off by their recorder.

An episode that stops before the time limit did one or the other, and either mistake is costly.
GAIL shuns a goal that it takes for a cut, and seeks a fall if it takes a cut for a goal. A task
ends in states that no episode goes on from, whereas a recorder stops anywhere.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Episode, duration, leaves
from tfgail.core.errors import notice

# These bound the work: the episodes compared, the states of each, and the numbers of each array.
_EPISODES, _STATES, _NUMBERS = 48, 100, 256
# From this many episodes, `fraction_left` is evidence. Recordings of eleven tasks with a goal give
# medians of at most 0.04, or 0.09 where the end takes a while. Logs cut at random give 0.17 up.
_ENOUGH, _CLEARLY_ENDED, _ENDED, _CUT = 10, 0.04, 0.12, 0.15
_NEIGHBOURS = 3
# The weight of the identity in the covariance of the last states, which few episodes estimate.
_SHRINKAGE = 0.05


def with_judged_ends(
    demonstrations: Demonstrations,
    time_limit: int | None,
    reading: str | None = None,
    ends_by_chance: Callable[[int], bool] | None = None,
) -> Demonstrations:
    """Marks as terminated the episodes without a flag that the task ended, and says what it did.

    Args:
        demonstrations: The episodes, with their recorded lengths.
        time_limit: The task's time limit, unless the user has given the recorder's.
        reading: "terminated" or "truncated" in place of the evidence.
        ends_by_chance: Returns whether random actions end the task within so many steps. It is
            asked only where the data leaves a doubt.
    """
    episodes = demonstrations.episodes
    limit = metadata_of(demonstrations).time_limit or time_limit or np.inf
    unmarked = [e for e in episodes if not (e.terminated or (e.truncated and e.end_is_marked))]
    short = [e for e in unmarked if duration(e) + e.stride <= limit]
    if not short or reading == "truncated":
        return demonstrations
    if reading is None:
        # A recorder that flags most ends would have flagged these, and any file may stop midway.
        if 2 * len(unmarked) <= len(episodes) or (len(episodes) > 1 and short == [episodes[-1]]):
            return demonstrations
        cut = _recorders_limit(episodes)
        ended = [e for e in short if len(e) != cut]
        ended = ended if ended and _have_ended(ended, episodes, ends_by_chance) else []
        _announce(len(ended), len(short), len(episodes))
        short = ended
    chosen = set(short)
    return with_episodes(
        demonstrations,
        (dataclasses.replace(e, terminated=True) if e in chosen else e for e in episodes),
    )


def _have_ended(
    short: Sequence[Episode],
    episodes: Sequence[Episode],
    ends_by_chance: Callable[[int], bool] | None,
) -> bool:
    left, is_evidence = fraction_left(short, episodes), len(short) >= _ENOUGH
    if is_evidence and not _CLEARLY_ENDED < left <= _CUT:
        return left <= _CLEARLY_ENDED
    # Where no blunder ends the task, an end is a goal or never comes, so rewarding it is safe.
    if ends_by_chance and not ends_by_chance(int(np.median(list(map(duration, short))))):
        return True
    return left <= _ENDED if is_evidence else len(short) > 2 and left <= _CLEARLY_ENDED / 2


def _recorders_limit(episodes: Sequence[Episode]) -> int | None:
    """Returns the greatest length, if it is a round number that a quarter of the episodes share."""
    lengths = [len(episode) for episode in episodes]
    longest, count = max(lengths), lengths.count(max(lengths))
    is_round = longest >= 20 and (longest % 10 == 0 or longest.bit_count() == 1)
    return longest if is_round and 4 * count >= len(lengths) and count > 1 else None


def _announce(ended: int, short: int, total: int) -> None:
    reading = "as terminated. If the recorder cut them off, set {} 'truncated'."
    if not ended:
        reading = "as cut off, since they have no end in common. If the task ended them, set {} "
        reading += "'terminated'."
    notice(
        f"{ended or short} of {total} episodes have no end flag and stop before the time limit. "
        f"They are read {reading.format('tfgail.train.unmarked_ends =')}"
    )


def fraction_left(ended: Sequence[Episode], episodes: Sequence[Episode]) -> float:
    """Returns how much of their episodes typically follows the states nearest to these last ones.

    Distances count most along the directions in which the last states agree, such as the
    difference between a position and its goal.
    """
    ended = ended[:: len(ended) // _EPISODES + 1]
    others = [e for e in episodes[:: len(episodes) // _EPISODES + 1] if e not in ended]
    paths = [_states(episode) for episode in (*ended, *others[: _EPISODES // 2])]
    scale = np.concatenate(paths).std(0)
    if len(paths) < 2 or not scale.any():
        return 1.0
    paths = [path[:, scale > 0] / scale[scale > 0] for path in paths]
    lasts, left = np.stack([path[-1] for path in paths[: len(ended)]]), []
    for index, last in enumerate(lasts):
        shrunk = _whitener(np.delete(lasts, index, 0))
        found = [_nearest(x @ shrunk, last @ shrunk) for x in paths if x is not paths[index]]
        left += [fraction for _, fraction in sorted(found)[:_NEIGHBOURS]]
    return float(np.median(left))


def _whitener(lasts: np.ndarray) -> np.ndarray:
    size = lasts.shape[1]
    if len(lasts) < 2 or size > _NUMBERS:
        return np.eye(size, dtype=np.float32)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(lasts.T)))
    return (vectors / np.sqrt(np.maximum(values, 0) + _SHRINKAGE)).astype(np.float32)


def _nearest(path: np.ndarray, state: np.ndarray) -> tuple[float, float]:
    """Returns the least distance, and the fraction of the path after the states that have it."""
    distances = np.square(path - state).sum(1)
    times = np.flatnonzero(distances <= distances.min())
    return float(distances.min()), float(1 - (np.median(times) + 1) / len(path))


def _states(episode: Episode) -> np.ndarray:
    """Returns evenly spaced observations, with the last, as rows of numbers. Text is left out."""
    parts = leaves(episode.observations)
    times = np.unique(np.linspace(0, len(parts[0]) - 1, _STATES).round().astype(int))
    flat = [np.reshape(x[times], (len(times), -1)) for x in parts if x.dtype != object]
    thinned = [x[:, :: x.shape[1] // _NUMBERS + 1].astype(np.float32) for x in flat]
    return np.concatenate([np.zeros((len(times), 0), np.float32), *thinned], 1)
