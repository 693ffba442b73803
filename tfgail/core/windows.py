"""Episodes as windows of TF-Agents `Trajectory` frames."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.ends import FIRST, LAST, MID
from tfgail.core.episode import Episode, concatenate, leaves, rows


def frames(episode: Episode, at_least: int = 1) -> Trajectory:
    """Returns an episode's frames, padded to `at_least` with boundaries that repeat the last."""
    steps, seen = len(episode), len(leaves(episode.observations)[0])
    time = np.arange(max(seen, at_least))
    acted = np.minimum(time, steps - 1)
    rewards = np.zeros(steps) if episode.rewards is None else episode.rewards
    return Trajectory(
        step_type=np.select([time == 0, time < steps], [FIRST, MID], LAST).astype(np.int32),
        observation=rows(episode.observations, np.minimum(time, seen - 1)),
        action=rows(episode.actions, acted),
        policy_info=(),
        next_step_type=np.select([time < steps - 1, time < steps], [MID, LAST], FIRST).astype(
            np.int32
        ),
        reward=np.where(time < steps, rewards[acted], 0).astype(np.float32),
        discount=1 - ((time == steps - 1) & episode.terminated).astype(np.float32),
    )


def dataset(
    episodes: Sequence[Episode], batch_size: int, num_steps: int | None, seed: int | None
) -> tf.data.Dataset:
    """Samples the windows that start on a real step, for ever.

    With equal weights, each comes once an epoch. Otherwise they are sampled with replacement.
    """
    width = num_steps or 1
    parts = [frames(episode, width) for episode in episodes]
    starts, offset = [], 0
    for episode, part in zip(episodes, parts, strict=True):
        length = len(part.step_type)
        starts.append(offset + np.arange(min(len(episode), length - width + 1)))
        offset += length
    first_frames = np.concatenate(starts)
    table = tf.nest.map_structure(tf.constant, concatenate(parts))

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
