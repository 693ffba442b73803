"""Splits demonstrations into a training set and a held-out set."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from tfgail.core.demonstrations import Demonstrations, with_episodes
from tfgail.core.episode import Episode, leaves, rows
from tfgail.core.errors import notice
from tfgail.core.frames import Frames, has_image_shape

Split = tuple[Demonstrations, Demonstrations | None]


def held_out_split(demonstrations: Demonstrations, fraction: float) -> Split:
    """Returns the training set and the held-out set, which is None if nothing can be spared.

    Whole episodes are held out, since neighbouring steps are near copies of each other. A hash of
    an episode's observations decides its side, so adding data, reordering it or changing the seed
    moves no episode.

    In a small data set, that may select no episode, or half of them. One segment of each episode
    is then held out instead. Such a segment may join the training set when data is added. Steps
    that were trained on are held out later only if the hashes had selected half of the episodes.
    """
    episodes = demonstrations.episodes
    if not fraction or demonstrations.num_steps < 2:
        return demonstrations, None
    draws = list(_uniform_pairs(episodes))
    held = [e for e, (side, _) in zip(episodes, draws, strict=True) if side < fraction]
    kept = [e for e, (side, _) in zip(episodes, draws, strict=True) if side >= fraction]
    if not held or len(held) >= len(episodes) * min(max(0.5, 2 * fraction), 1):
        kept, held = [], []
        for episode, (_, position) in zip(episodes, draws, strict=True):
            steps = len(episode)
            size = min(max(round(fraction * steps), 1), steps - 1)
            start = int(position * (steps - size + 1)) if size else 0
            held += _segments(episode, (start, start + size))
            kept += _segments(episode, (0, start), (start + size, steps))
        if not held:
            return demonstrations, None
        notice(
            "There are too few episodes to hold out whole ones. A segment of each is held out "
            "instead, so the held-out error is optimistic."
        )
    return with_episodes(demonstrations, kept), with_episodes(demonstrations, held)


def _uniform_pairs(episodes: Iterable[Episode]) -> Iterator[np.ndarray]:
    """Yields two numbers in [0, 1) for each episode.

    Each repeat of an episode has its own. Otherwise a task with few distinct episodes could lose
    one of its situations to the held-out set, however often that was recorded.
    """
    repeats: collections.Counter[bytes] = collections.Counter()
    for digest in map(_digest, episodes):
        count = repeats[digest]
        repeats[digest] += 1
        drawn = hashlib.sha256(digest + str(count).encode()).digest() if count else digest
        yield np.frombuffer(drawn[:8], "<u4") / 2**32


def _digest(episode: Episode) -> bytes:
    """Returns a hash that depends on the observations, and not on their storage.

    Images count only where there is nothing else, and then only the first and the last, since
    reading them is slow. The actions do not count, since their encoding depends on the data set.
    """
    parts = [leaf[: len(episode)] for leaf in leaves(episode.observations)]
    images = [x for x in parts if isinstance(x, Frames) or has_image_shape(x.shape[1:])]
    others = [x for x in parts if not any(x is image for image in images)]
    if not any(x.dtype.kind == "f" for x in others):
        others += [x[np.array([0, len(x) - 1])] for x in images]
    digest = hashlib.sha256(str(len(episode)).encode())
    for x in others:
        is_text = x.dtype == object
        digest.update(repr(x.tolist()).encode() if is_text else np.asarray(x, "<f4").tobytes())
    return digest.digest()


def _segments(episode: Episode, *spans: tuple[int, int]) -> list[Episode]:
    """Returns the nonempty spans as episodes. Only one that ends the episode keeps its end."""
    return [
        dataclasses.replace(
            episode,
            observations=rows(episode.observations, slice(start, stop + (stop == len(episode)))),
            actions=rows(episode.actions, slice(start, stop)),
            rewards=None,
            terminated=episode.terminated and stop == len(episode),
            truncated=episode.truncated and stop == len(episode),
        )
        for start, stop in spans
        if stop > start
    ]
