"""Batches of the demonstrations themselves."""

import contextlib
from collections.abc import Iterator

import numpy as np
import reverb
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core import ends, windows
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import concatenate, rows
from tfgail.core.errors import check_integers
from tfgail.feeds.feed import Batch, Sources
from tfgail.feeds.server import Channel, serve

_BLOCK_STEPS = 1024
# Blocks are fetched this many at a time, and their steps shuffled together.
_BLOCKS_PER_FETCH = 12
_UPDATES_PER_BATCH = 50


def real_steps(demonstrations: Demonstrations) -> Trajectory:
    """Every step as one [N] `Trajectory`, with the rewards blanked."""
    frames = concatenate([windows.frames(episode) for episode in demonstrations.episodes])
    frames = frames._replace(reward=np.zeros_like(frames.reward))
    return rows(frames, ends.is_step(frames.step_type))


class DemonstrationFeed:
    """Shuffled steps, kept in Reverb in blocks.

    Args:
        batch_size: Steps in one gradient step.
    """

    online = False

    def __init__(self, *, batch_size: int = 256) -> None:
        check_integers(1, batch_size=batch_size)
        self._batch_size = batch_size

    def usual_steps(self, task_size: int) -> int:
        return 20_000

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        assert sources.demonstrations is not None
        random = np.random.default_rng(sources.seed)
        steps = real_steps(sources.demonstrations)
        order = random.permutation(len(steps.step_type))
        parts = np.array_split(order, -(-len(order) // _BLOCK_STEPS))
        # Reverb's random samplers take no seed, so blocks go round a queue instead.
        with serve(reverb.Table.queue("demonstrations", len(parts))) as channel:
            for part in parts:
                channel.put(rows(steps, part))
            yield self._batches(sources, channel, min(len(parts), _BLOCKS_PER_FETCH), random)

    def _batches(
        self, sources: Sources, channel: Channel, fetch: int, random: np.random.Generator
    ) -> Iterator[Batch]:
        while True:
            with sources.clock.measure("reverb"):
                blocks = channel.take(fetch)
                for block in blocks:
                    channel.put(block)
            pool = concatenate(blocks)
            size, wanted = len(pool.step_type), _UPDATES_PER_BATCH * self._batch_size
            # A small data set is gone through several times for each fetch.
            order = np.resize(random.permutation(size), -(-size // wanted) * wanted)
            for indices in random.permutation(order).reshape(
                -1, _UPDATES_PER_BATCH, self._batch_size
            ):
                yield Batch(rows(pool, indices), 0, _UPDATES_PER_BATCH)
