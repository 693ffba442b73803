"""Shuffled steps or windows of demonstrations, of which only a part need be in memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import FIRST, LAST, MID
from tfgail.core.episode import Episode, leaves
from tfgail.core.frames import Frames

# So that a batch comes from many places, however long the episodes are.
_STRETCHES_IN_POOL = 32


class _Stretch(NamedTuple):
    """The steps at which windows end."""

    episode: Episode
    start: int
    stop: int


class Pool(NamedTuple):
    """`gather` reads the pool when it is first called, and takes any array of its `places`."""

    places: np.ndarray
    gather: Callable[[np.ndarray], Trajectory]


class Windows:
    """Windows that never cross an episode, and have blank rewards.

    Before an episode's start and after its end they hold padding, whose step type is `LAST`.

    Args:
        demonstrations: Images that are on disk stay there until their pool's turn.
        agent: Its `train_sequence_length` is a window's; None gives steps without a time axis. Its
            `lookahead`, if any, is how many of those frames come after the last one that it reads.
        memory: The bytes of images from disk that a pool may hold.
    """

    def __init__(self, demonstrations: Demonstrations, agent: Any, memory: float) -> None:
        length = getattr(agent, "train_sequence_length", None)
        self._ahead = getattr(agent, "lookahead", 0)
        self._history = (length or 1) - self._ahead
        self._offsets = np.arange(1 - self._history, self._ahead + 1) if length else np.array(0)
        first = demonstrations.episodes[0]
        self._structure = (first.observations, first.actions)
        parts = leaves(self._structure)
        self.window_bytes = (length or 1) * sum(part.nbytes // len(part) for part in parts)
        on_disk = sum(part.nbytes // len(part) for part in parts if isinstance(part, Frames))
        self._pool_steps = max(memory / on_disk, 1) if on_disk else math.inf
        self.fits = fits = demonstrations.num_steps <= self._pool_steps
        longest = 2**62 if fits else max(int(self._pool_steps // _STRETCHES_IN_POOL), self._history)
        self._stretches = [
            _Stretch(episode, start, min(start + longest, len(episode)))
            for episode in demonstrations.episodes
            for start in range(0, len(episode), longest)
        ]
        weights = {episode.weight for episode in demonstrations.episodes}
        total = sum(episode.weight * len(episode) for episode in demonstrations.episodes)
        self._mean_weight = total / demonstrations.num_steps if len(weights) > 1 else None
        self._resident = self._gatherer(self._stretches) if fits else None

    def keep_shard(self, index: int, count: int) -> None:
        """Of data that does not fit in memory, keeps one of `count` parts."""
        self._stretches = self._stretches[index::count] or self._stretches

    def epoch(self, random: np.random.Generator) -> Iterator[Pool]:
        """Every step is in a window. Windows overlap little, and lie differently each time."""
        if self._resident:
            yield Pool(self._places(self._stretches, random), self._resident)
            return
        order = [self._stretches[index] for index in random.permutation(len(self._stretches))]
        spans = np.cumsum([last - first for first, last in map(self._span, order)])
        share = spans[-1] / math.ceil(spans[-1] / self._pool_steps)
        for _, group in itertools.groupby(
            zip(spans, order, strict=True), lambda x: (x[0] - 1) // share
        ):
            stretches = [stretch for _, stretch in group]
            yield Pool(self._places(stretches, random), self._gatherer(stretches))

    def _span(self, stretch: _Stretch) -> tuple[int, int]:
        first = max(stretch.start + 1 - self._history, 0)
        return first, min(stretch.stop + self._ahead, len(stretch.episode))

    def _places(self, stretches: list[_Stretch], random: np.random.Generator) -> np.ndarray:
        """For each window, shuffled: its last read frame's row in the pool."""
        lengths = np.array([stretch.stop - stretch.start for stretch in stretches])
        spans = np.array([self._span(stretch) for stretch in stretches])
        sizes = spans[:, 1] - spans[:, 0]
        last_rows = np.cumsum(sizes) - spans[:, 1] + [stretch.stop for stretch in stretches] - 1
        owner = np.repeat(np.arange(len(lengths)), lengths)
        back = np.arange(len(owner)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        phase = np.where(
            lengths > self._history, random.integers(self._history, size=len(lengths)), 0
        )
        chosen = (back == 0) | (back % self._history == phase[owner])
        places = (last_rows[owner] - back)[chosen]
        if self._mean_weight:  # In expectation, a window comes as often as its episode's weight.
            weights = np.array([x.episode.weight for x in stretches]) / self._mean_weight
            repeats = weights[owner[chosen]] + random.random(len(places))
            places = np.repeat(places, repeats.astype(np.int64))
        return random.permutation(places)

    def _gatherer(self, stretches: list[_Stretch]) -> Callable[[np.ndarray], Trajectory]:
        load = functools.cache(lambda: self._loaded(stretches))

        def gather(places: np.ndarray) -> Trajectory:
            columns, (time, length, terminated) = load()
            at = places[..., None] if self._offsets.ndim else places
            when = time[at] + self._offsets
            real = (when >= 0) & (when < length[at])
            index = at + np.clip(when, 0, length[at] - 1) - time[at]
            observation, action = tree.unflatten_as(self._structure, [x[index] for x in columns])
            last = when == length[at] - 1
            return Trajectory(
                np.select([~real, when == 0], [LAST, FIRST], MID).astype(np.int32),
                observation,
                action,
                (),
                np.select([~real, last], [FIRST, LAST], MID).astype(np.int32),
                np.zeros(when.shape, np.float32),
                1 - (last & (terminated[at] > 0)).astype(np.float32),
            )

        return gather

    def _loaded(self, stretches: list[_Stretch]) -> tuple[list[np.ndarray], np.ndarray]:
        spans = [self._span(stretch) for stretch in stretches]
        total = sum(last - first for first, last in spans)
        columns = [np.empty((total, *x.shape[1:]), x.dtype) for x in leaves(self._structure)]
        facts, row = np.empty((3, total), np.int64), 0
        for (episode, _, _), (first, last) in zip(stretches, spans, strict=True):
            rows = slice(row, row := row + last - first)
            parts = leaves((episode.observations, episode.actions))
            for column, part in zip(columns, parts, strict=True):
                column[rows] = np.asarray(part[first:last])
            facts[0, rows], facts[1, rows] = np.arange(first, last), len(episode)
            facts[2, rows] = episode.terminated
        return columns, facts


def every_step(demonstrations: Demonstrations, seed: int = 0) -> Trajectory:
    """All steps, shuffled, as one [N] `Trajectory`."""
    (pool,) = Windows(demonstrations, None, math.inf).epoch(np.random.default_rng(seed))
    return pool.gather(pool.places)
