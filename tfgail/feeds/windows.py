"""Samples shuffled steps or windows of demonstrations that need not fit in memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents.stock import traits_of
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode, leaves
from tfgail.core.frames import DecodedFrames, Frames
from tfgail.core.windows import EpisodeTable, Span
from tfgail.data import frame_cache

# Long episodes are cut into segments, so that a batch mixes many parts of the data.
_SEGMENTS_PER_BUFFER = 32


class _Segment(NamedTuple):
    """A range of an episode's steps, at which windows end."""

    episode: Episode
    start: int
    stop: int


class ShuffleBuffer(NamedTuple):
    """A part of the data that fits in memory.

    Attributes:
        indices: The shuffled indices of its windows.
        gather: Returns the windows at any array of those indices. The first call reads the data.
    """

    indices: np.ndarray
    gather: Callable[[np.ndarray], Trajectory]


class WindowSampler:
    """Samples windows that never cross an episode and whose rewards are zero.

    Frames before an episode's start and after its end are padding, with the step type `LAST`.

    Args:
        demonstrations: The data. Images that are still to be decoded are read one shuffle buffer
            at a time.
        memory: The bytes of such images that a shuffle buffer may hold.
        length: The length of a window, or None for steps without a time axis.
        lookahead: The number of a window's frames that follow the last observation that is read.
        frames_read: For each array of the observation, the only frames of a window to give of it.
    """

    def __init__(
        self,
        demonstrations: Demonstrations,
        memory: float,
        length: int | None = None,
        lookahead: int = 0,
        frames_read: Sequence[range] | None = None,
    ) -> None:
        self._lookahead, self._frames_read = lookahead, frames_read
        self._history = (length or 1) - self._lookahead
        self._offsets = np.arange(1 - self._history, self._lookahead + 1) if length else np.array(0)
        first = demonstrations.episodes[0]
        arrays = leaves((first.observations, first.actions))
        counts = itertools.chain(map(len, frames_read or ()), itertools.repeat(length or 1))
        self.window_bytes = sum(next(counts) * (array.nbytes // len(array)) for array in arrays)
        on_disk = sum(array.nbytes // len(array) for array in arrays if _is_slow(array))
        self._buffer_steps = max(memory / on_disk, 1) if on_disk else math.inf
        self.fits = fits = demonstrations.num_steps <= self._buffer_steps
        longest = (
            2**62 if fits else max(int(self._buffer_steps // _SEGMENTS_PER_BUFFER), self._history)
        )
        self._segments = [
            _Segment(episode, start, min(start + longest, len(episode)))
            for episode in demonstrations.episodes
            for start in range(0, len(episode), longest)
        ]
        weights = {episode.weight for episode in demonstrations.episodes}
        total = sum(episode.weight * len(episode) for episode in demonstrations.episodes)
        self._mean_weight = total / demonstrations.num_steps if len(weights) > 1 else None
        self._resident = self._gather_fn(self._segments) if fits else None

    @classmethod
    def for_agent(
        cls, agent: TFAgent, demonstrations: Demonstrations, memory: float
    ) -> "WindowSampler":
        """Returns a sampler of the windows that `agent` trains on, with frames decoded once."""
        traits, length = traits_of(agent), agent.train_sequence_length
        examples = frame_cache.reduced(demonstrations, traits.cameras)
        return cls(examples, memory, length, traits.lookahead, traits.frames_read)

    def keep_shard(self, index: int, count: int) -> None:
        """Keeps one of `count` shards of data that does not fit in memory."""
        self._segments = self._segments[index::count] or self._segments

    def epoch(self, random: np.random.Generator) -> Iterator[ShuffleBuffer]:
        """Yields buffers whose windows cover every step, with little overlap and a random phase."""
        if self._resident:
            yield ShuffleBuffer(self._indices(self._segments, random), self._resident)
            return
        order = [self._segments[index] for index in random.permutation(len(self._segments))]
        spans = np.cumsum([last - first for first, last in map(self._span, order)])
        buffer_size = spans[-1] / math.ceil(spans[-1] / self._buffer_steps)
        for _, group in itertools.groupby(
            zip(spans, order, strict=True), lambda x: (x[0] - 1) // buffer_size
        ):
            segments = [segment for _, segment in group]
            yield ShuffleBuffer(self._indices(segments, random), self._gather_fn(segments))

    def _span(self, segment: _Segment) -> tuple[int, int]:
        first = max(segment.start + 1 - self._history, 0)
        return first, min(segment.stop + self._lookahead, len(segment.episode))

    def _indices(self, segments: list[_Segment], random: np.random.Generator) -> np.ndarray:
        """Returns the buffer's row of each window's last observation, in shuffled order."""
        lengths = np.array([segment.stop - segment.start for segment in segments])
        spans = np.array([self._span(segment) for segment in segments])
        sizes = spans[:, 1] - spans[:, 0]
        last_rows = np.cumsum(sizes) - spans[:, 1] + [segment.stop for segment in segments] - 1
        owner = np.repeat(np.arange(len(lengths)), lengths)
        back = np.arange(len(owner)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        phase = np.where(
            lengths > self._history, random.integers(self._history, size=len(lengths)), 0
        )
        chosen = (back == 0) | (back % self._history == phase[owner])
        indices = (last_rows[owner] - back)[chosen]
        if self._mean_weight:  # In expectation, a window is repeated by its episode's weight.
            weights = np.array([x.episode.weight for x in segments]) / self._mean_weight
            repeats = weights[owner[chosen]] + random.random(len(indices))
            indices = np.repeat(indices, repeats.astype(np.int64))
        return random.permutation(indices)

    def _gather_fn(self, segments: list[_Segment]) -> Callable[[np.ndarray], Trajectory]:
        spans = [Span(segment.episode, *self._span(segment)) for segment in segments]
        table = functools.cache(lambda: EpisodeTable(spans, with_rewards=False))
        return lambda indices: table().windows(indices, self._offsets, self._frames_read)


def _is_slow(array: object) -> bool:
    return isinstance(array, Frames) and not isinstance(array, DecodedFrames)


def all_steps(demonstrations: Demonstrations, seed: int = 0) -> Trajectory:
    """Returns all steps, shuffled, as one [N] `Trajectory`."""
    (pool,) = WindowSampler(demonstrations, math.inf).epoch(np.random.default_rng(seed))
    return pool.gather(pool.indices)
