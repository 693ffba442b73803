"""Offline batches from the demonstrations."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from tfgail.agents.stock import traits_of
from tfgail.core.errors import UserError, check_integers, check_limits
from tfgail.core.features import has_images
from tfgail.feeds.feed import Batch, FeedContext
from tfgail.feeds.queue import PassThrough, open_queue
from tfgail.feeds.windows import ShuffleBuffer, WindowSampler

# One call into TensorFlow runs several updates, within these limits.
_MAX_UPDATES, _MAX_BYTES = 50, 8_000_000


class DemonstrationFeed:
    """Serves shuffled steps, or windows for an agent that reads a history, through a queue.

    The order depends only on the seed, so a resumed run continues where it stopped.

    Args:
        batch_size: The steps or windows in one batch. By default it is the agent's own choice, or
            else 256 steps, or 32 if they are windows or contain images.
        default_steps: The number of gradient steps if `tfgail.train.steps` is not set, or None
            to leave it to the agent.
        memory_gigabytes: The size of the shuffle buffer for whole images on disk that the frame
            cache has no room for.
    """

    online = False
    data = "offline"
    num_envs = 0

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        default_steps: int | None = 20_000,
        memory_gigabytes: float = 1.0,
    ) -> None:
        check_integers(1, batch_size=1 if batch_size is None else batch_size)
        check_integers(1, default_steps=1 if default_steps is None else default_steps)
        check_limits(memory_gigabytes=memory_gigabytes)
        self._batch_size = batch_size
        self._default_steps = default_steps
        self._memory = (memory_gigabytes or np.inf) * 1e9

    def default_steps(self, task_size: int) -> int | None:
        return self._default_steps

    def steps_past_the_end(self, horizon: int) -> int:
        return 0

    @contextlib.contextmanager
    def open(self, context: FeedContext) -> Iterator[Iterator[Batch]]:
        with open_queue("demonstrations", context) as pass_through:
            yield self._batches(context, pass_through)

    def _batches(self, context: FeedContext, pass_through: PassThrough) -> Iterator[Batch]:
        assert context.demonstrations is not None
        windows = WindowSampler.for_agent(context.agent, context.demonstrations, self._memory)
        spec = context.agent.time_step_spec.observation
        large_examples = has_images(spec) or context.agent.train_sequence_length
        size = (
            self._batch_size
            or traits_of(context.agent).batch_size
            or (32 if large_examples else 256)
        )
        updates = int(np.clip(_MAX_BYTES // (size * windows.window_bytes), 1, _MAX_UPDATES))
        if size % context.replicas:
            raise UserError(
                f"{context.replicas} replicas cannot split a batch of {size} evenly. Set "
                "tfgail.DemonstrationFeed.batch_size to a multiple."
            )
        (index, count), skipped = context.shard, context.steps // updates
        if not windows.fits:  # Each worker then reads only its own shard from disk.
            windows.keep_shard(index, count)
            size, index, count = size // count, 0, 1
        for indices, gather in _buffers(windows, context.seed, updates * size):
            calls = np.resize(indices, (-(-len(indices) // (updates * size)), updates, size))
            calls, skipped = calls[skipped:], max(skipped - len(calls), 0)
            for call in calls:
                with context.clock.measure("read"):
                    experience = gather(np.split(call, count, 1)[index])
                yield Batch(pass_through(experience), 0, updates)


def _buffers(windows: WindowSampler, seed: int, call_size: int) -> Iterator[ShuffleBuffer]:
    """Yields shuffle buffers for ever. A small data set is repeated until it fills four calls."""
    random, pending = np.random.default_rng(seed), None
    for buffer in itertools.chain.from_iterable(map(windows.epoch, itertools.repeat(random))):
        if pending is not None:
            buffer = buffer._replace(indices=np.concatenate([pending.indices, buffer.indices]))
        if windows.fits and len(buffer.indices) < 4 * call_size:
            pending = buffer
        else:
            pending = None
            yield buffer
