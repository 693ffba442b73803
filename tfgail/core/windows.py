"""Episodes as windows of TF-Agents `Trajectory` frames."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST, MID
from tfgail.core.episode import Episode, concatenate, leaves
from tfgail.core.frames import DecodedFrames

# More decoded frames than this are left in their cache, so that memory does not grow with the data.
_MAX_COPIED_BYTES = 128_000_000


class Span(NamedTuple):
    """An episode's frames from `start` up to `stop`, which may include its final observation."""

    episode: Episode
    start: int
    stop: int


class _DecodedColumn:
    """Successive parts of `sizes` rows each, which are indexed like one array."""

    def __init__(self, parts: Sequence[DecodedFrames], sizes: np.ndarray) -> None:
        self._parts, self._starts = parts, np.cumsum(sizes) - sizes

    def take(self, indices: np.ndarray, axis: int) -> np.ndarray:
        assert axis == 0
        rows, first = np.ravel(indices), self._parts[0]
        owners = np.searchsorted(self._starts, rows, "right") - 1
        values = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for owner in np.unique(owners):
            part, is_own = self._parts[owner], owners == owner
            own = np.minimum(rows[is_own] - self._starts[owner], len(part) - 1)
            values[is_own] = part.gather(own)
        return values.reshape(*np.shape(indices), *first.shape[1:])


def _column(parts: Sequence[Any], sizes: np.ndarray) -> Any:
    """Joins the parts. A final observation has no action, so its row repeats the last one."""
    is_decoded = all(isinstance(part, DecodedFrames) for part in parts)
    if is_decoded and sum(part.nbytes for part in parts) > _MAX_COPIED_BYTES:
        return _DecodedColumn(parts, sizes)
    column, row = np.empty((sizes.sum(), *parts[0].shape[1:]), parts[0].dtype), 0
    for part, size in zip(parts, sizes, strict=True):
        values, rows = np.asarray(part), column[row : (row := row + size)]
        rows[: len(values)], rows[len(values) :] = values, values[-1:]
    return column


class EpisodeTable:
    """Spans of episodes, read into one array for each leaf, from which windows are cut.

    Many `DecodedFrames` are not read, since each window can fetch its own.

    Args:
        spans: The frames to read. They become consecutive rows of the table.
        with_rewards: Whether windows carry the recorded rewards, instead of zeros.
    """

    def __init__(self, spans: Sequence[Span], *, with_rewards: bool) -> None:
        self._structure = spans[0].episode.observations, spans[0].episode.actions
        total, row = sum(span.stop - span.start for span in spans), 0
        parts = [
            [x[start:stop] for x in leaves((episode.observations, episode.actions))]
            for episode, start, stop in spans
        ]
        sizes = np.array([span.stop - span.start for span in spans])
        self._columns = [_column(arrays, sizes) for arrays in zip(*parts, strict=True)]
        self._rewards = np.zeros(total, np.float32)
        self._time, self._length, self._stop = np.empty((3, total), np.int64)
        self._terminated = np.empty(total, bool)
        for episode, start, stop in spans:
            rows = slice(row, row := row + stop - start)
            if with_rewards and episode.rewards is not None:
                self._rewards[rows][: len(episode) - start] = episode.rewards[start:stop]
            self._time[rows], self._length[rows] = np.arange(start, stop), len(episode)
            self._stop[rows], self._terminated[rows] = stop, episode.terminated

    def windows(
        self, indices: np.ndarray, offsets: np.ndarray, frames_read: Sequence[range] | None = None
    ) -> Trajectory:
        """Returns the frames at `offsets` in time from each of the rows at `indices`.

        A frame outside the row's episode is a boundary that repeats the nearest frame's values.
        A frame inside the episode must be inside the span.

        Args:
            indices: Rows of the table, in any shape.
            offsets: A vector, which adds a time axis to that shape, or a scalar, which does not.
            frames_read: For each array of the observation, the only frames to return of it.
        """
        anchor = indices[..., None] if offsets.ndim else indices
        time, length = self._time[anchor] + offsets, self._length[anchor]
        real, last = (time >= 0) & (time < length), time == length - 1
        rows = anchor + np.clip(time, 0, self._stop[anchor] - 1) - self._time[anchor]
        picks = [rows[..., frames] for frames in frames_read or ()]
        pairs = itertools.zip_longest(self._columns, picks, fillvalue=rows)
        observation, action = tree.unflatten_as(self._structure, [x.take(i, 0) for x, i in pairs])
        return Trajectory(
            step_type=np.select([~real, time == 0], [LAST, FIRST], MID).astype(np.int32),
            observation=observation,
            action=action,
            policy_info=(),
            next_step_type=np.select([~real, last], [FIRST, LAST], MID).astype(np.int32),
            reward=self._rewards[rows] * real,
            discount=1 - (last & self._terminated[anchor]).astype(np.float32),
        )


def frames(episode: Episode, at_least: int = 1) -> Trajectory:
    """Returns a whole episode as one window, padded with boundaries to `at_least` frames."""
    length = len(leaves(episode.observations)[0])
    table = EpisodeTable([Span(episode, 0, length)], with_rewards=True)
    return table.windows(np.array(0), np.arange(max(length, at_least)))


def dataset(
    episodes: Sequence[Episode],
    batch_size: int,
    num_steps: int | None,
    seed: int | None,
    dtypes: Sequence[np.dtype] = (),
) -> tf.data.Dataset:
    """Samples the windows that start on a real step, for ever.

    With equal weights, each comes once an epoch. Otherwise they are sampled with replacement.
    `dtypes`, if given, are those of the observation's and the action's arrays.
    """
    width = num_steps or 1
    parts = [frames(episode, width) for episode in episodes]
    starts, offset = [], 0
    for episode, part in zip(episodes, parts, strict=True):
        length = len(part.step_type)
        starts.append(offset + np.arange(min(len(episode), length - width + 1)))
        offset += length
    first_frames = np.concatenate(starts)
    table = concatenate(parts)
    if dtypes:
        pair = table.observation, table.action
        pair = tree.unflatten_as(pair, list(map(np.asarray, leaves(pair), dtypes)))
        table = table._replace(observation=pair[0], action=pair[1])
    table = tf.nest.map_structure(tf.constant, table)

    def gather(start: tf.Tensor) -> Trajectory:
        index = start if num_steps is None else start[:, None] + np.arange(width)
        return tf.nest.map_structure(lambda column: tf.gather(column, index), table)

    if len({episode.weight for episode in episodes}) > 1:
        weights = np.repeat([float(e.weight) for e in episodes], list(map(len, starts)))
        cumulative = np.cumsum(weights) / weights.sum()

        def sample(numbers: tf.Tensor) -> tf.Tensor:
            uniform = tf.cast(numbers % 2**32, tf.float64) / 2**32
            return tf.gather(first_frames, tf.searchsorted(cumulative[:-1], uniform, "right"))

        random = tf.data.Dataset.random(seed)
        return random.batch(batch_size, drop_remainder=True).map(sample).map(gather)
    return (
        tf.data.Dataset.from_tensor_slices(first_frames)
        .shuffle(len(first_frames), seed=seed)
        .repeat()
        .batch(batch_size, drop_remainder=True)
        .map(gather)
    )
