"""The expert's steps as tensors that compiled code can sample from."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.random_stream import RandomStream
from tfgail.core.demonstrations import Demonstrations, step_weights, transitions_of
from tfgail.core.episode import concatenate, duration, has_final
from tfgail.core.errors import UserError
from tfgail.core.transitions import Transitions
from tfgail.data import frame_cache
from tfgail.data.conform import conform_to_specs
from tfgail.data.terminations import without_accidental_terminations

# Weighted steps are drawn through a table that repeats each in proportion to its weight.
_TABLE_ROWS_PER_STEP, _TABLE_ROWS = 16, (2**16, 2**24)
_MAX_COPIED_NUMBERS = 100_000_000


class ExpertSteps:
    """Demonstrations that conform to the specs, without their rewards. Checkpoints omit them.

    Without an `action_spec` the actions are not read. With `paired`, each step has its next
    observation, and a step whose next one was not recorded is left out. The frames of
    `cameras` are held reduced, so only the preprocessor that owns those can read them.
    """

    def __init__(
        self,
        demonstrations: Demonstrations,
        observation_spec: Any,
        action_spec: Any,
        *,
        paired: bool = False,
        cameras: Mapping[int, Any],
    ) -> None:
        demonstrations = conform_to_specs(demonstrations, observation_spec, action_spec)
        episodes = frame_cache.reduced(demonstrations, cameras).episodes
        # Each observation is held once, and the steps point to theirs.
        observations = concatenate([episode.observations for episode in episodes])
        starts = np.cumsum([0] + [len(e) + has_final(e) for e in episodes], dtype=np.int32)
        pointing = (
            dataclasses.replace(episode, observations=np.arange(start, stop, dtype=np.int32))
            for episode, start, stop in zip(episodes, starts, starts[1:], strict=False)
        )
        steps = transitions_of(Demonstrations(pointing), paired=paired)
        self.count = len(steps.terminated)
        if not self.count:
            raise UserError(
                "No step of the demonstrations has a next observation; record those too."
            )
        intended = without_accidental_terminations(demonstrations).episodes
        self.termination_rate = sum(e.terminated for e in intended) / sum(map(duration, episodes))
        self._steps, self._observations = tf.nest.map_structure(tf.constant, (steps, observations))
        self._paired = paired
        self._size = sum(math.prod(x.shape[1:]) for x in tf.nest.flatten(observations))
        lengths = np.array([len(e) - (paired and not has_final(e)) for e in episodes], np.int32)
        self.max_length, stops = int(lengths.max()), lengths.cumsum(dtype=np.int32)
        self._episode_bounds = np.repeat([stops - lengths, stops], lengths, 1)
        self._table = None
        if (weights := step_weights(demonstrations, paired=paired)) is not None:
            rows = int(np.clip(_TABLE_ROWS_PER_STEP * self.count, *_TABLE_ROWS))
            self._table = np.searchsorted(weights.cumsum(), (np.arange(rows) + 0.5) / rows)

    def sample_indices(self, random: RandomStream, shape: Any) -> tf.Tensor:
        """Draws the indices of steps in proportion to their episodes' weights."""
        if self._table is None:
            return random.indices(shape, self.count)
        return tf.gather(self._table.astype(np.int32), random.indices(shape, len(self._table)))

    def spaced_indices(self, count: Any) -> tf.Tensor:
        """Returns evenly spaced indices, for a loss that uses no random numbers."""
        return tf.cast(tf.round(tf.linspace(0.0, self.count - 1.0, count)), tf.int32)

    def gather(self, indices: tf.Tensor) -> Transitions:
        steps = common.gather(self._steps, indices)
        now, later = steps.observation, steps.next_observation
        return steps._replace(
            observation=common.gather(self._observations, now),
            next_observation=common.gather(self._observations, later) if self._paired else (),
        )

    def for_statistics(self) -> Transitions:
        """Returns all the steps, or evenly spaced ones where all would be too large to copy."""
        count = max(_MAX_COPIED_NUMBERS // self._size, 1)
        return self.gather(
            self.spaced_indices(count) if count < self.count else tf.range(self.count)
        )

    def windows(self, indices: tf.Tensor, length: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the indices of the window that leads up to each step, and which are real.

        A window starts no earlier than its episode, and is padded after the episode's end.
        """
        start, stop = (tf.gather(bound, indices)[:, None] for bound in self._episode_bounds)
        window = tf.maximum(indices[:, None] - length + 1, start) + tf.range(length)
        return tf.minimum(window, stop - 1), tf.cast(window < stop, tf.float32)
