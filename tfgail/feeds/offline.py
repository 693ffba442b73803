"""Batches of the demonstrations themselves."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import reverb

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.core.errors import UserError, check_integers, check_limits
from tfgail.core.frames import is_image
from tfgail.feeds.feed import Batch, Sources
from tfgail.feeds.server import Channel, serve
from tfgail.feeds.windows import Pool, Windows

# A call into TensorFlow takes several updates, within these limits.
_MOST_UPDATES, _MOST_BYTES = 50, 8_000_000


class DemonstrationFeed:
    """Shuffled steps, or windows for an agent that reads a history, through a Reverb queue.

    The order depends on the seed alone, so a resumed run goes on where it stopped.

    Args:
        batch_size: Steps or windows in one gradient step. By default 256 steps, or 32 where they
            are windows or hold images.
        default_steps: The run's length, where it is given no other.
        memory_gigabytes: How much of the images on disk is held at a time.
    """

    online = False

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        default_steps: int = 20_000,
        memory_gigabytes: float = 1.0,
    ) -> None:
        check_integers(1, batch_size=1 if batch_size is None else batch_size)
        check_integers(1, default_steps=default_steps)
        check_limits(memory_gigabytes=memory_gigabytes)
        self._batch_size = batch_size
        self._default_steps = default_steps
        self._memory = (memory_gigabytes or np.inf) * 1e9

    def usual_steps(self, task_size: int) -> int:
        return self._default_steps

    @contextlib.contextmanager
    def open(self, sources: Sources) -> Iterator[Iterator[Batch]]:
        with serve(reverb.Table.queue("demonstrations", 1), sources.scratch) as channel:
            yield self._batches(sources, channel)

    def _batches(self, sources: Sources, channel: Channel) -> Iterator[Batch]:
        assert sources.demonstrations is not None
        windows = Windows(sources.demonstrations, sources.agent, self._memory)
        heavy = _has_images(sources.demonstrations) or sources.agent.train_sequence_length
        size = self._batch_size or (32 if heavy else 256)
        updates = int(np.clip(_MOST_BYTES // (size * windows.window_bytes), 1, _MOST_UPDATES))
        if size % sources.replicas:
            raise UserError(
                f"{sources.replicas} replicas cannot share a batch of {size} equally. Set "
                "tfgail.DemonstrationFeed.batch_size to a multiple."
            )
        (index, count), skipped = sources.shard, sources.steps // updates
        if not windows.fits:  # Each worker then reads only its own part from the disk.
            windows.keep_shard(index, count)
            size, index, count = size // count, 0, 1
        for places, gather in _pools(windows, sources.seed, updates * size):
            calls = np.resize(places, (-(-len(places) // (updates * size)), updates, size))
            calls, skipped = calls[skipped:], max(skipped - len(calls), 0)
            for call in calls:
                with sources.clock.measure("read"):
                    experience = gather(np.split(call, count, 1)[index])
                with sources.clock.measure("reverb"):
                    channel.put(experience)
                    (experience,) = channel.take()
                yield Batch(experience, 0, updates)


def _pools(windows: Windows, seed: int, fewest: int) -> Iterator[Pool]:
    """A small data set is gone through several times, until it fills a call."""
    random, waiting = np.random.default_rng(seed), None
    for pool in itertools.chain.from_iterable(map(windows.epoch, itertools.repeat(random))):
        if waiting is not None:
            pool = pool._replace(places=np.concatenate([waiting.places, pool.places]))
        if windows.fits and len(pool.places) < 4 * fewest:
            waiting = pool
        else:
            waiting = None
            yield pool


def _has_images(demonstrations: Demonstrations) -> bool:
    return any(
        is_image(x.shape[1:], x.dtype) for x in leaves(demonstrations.episodes[0].observations)
    )
