"""The queue between a feed and the learner of the same process."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.feeds.feed import FeedContext
from tfgail.feeds.server import serve_table
from tfgail.runtime.optional_reverb import reverb

# Puts experience into the queue, and returns the copy that comes out.
PassThrough = Callable[[Trajectory], Trajectory]


@contextlib.contextmanager
def open_queue(name: str, context: FeedContext) -> Iterator[PassThrough]:
    """Yields a Reverb queue of one item or, where Reverb has no build, a copy in its place."""
    if reverb is None:
        yield lambda experience: tf.nest.map_structure(np.array, experience)
        return
    with serve_table(reverb.Table.queue(name, 1), context.scratch) as client:

        def pass_through(experience: Trajectory) -> Trajectory:
            with context.clock.measure("reverb"):
                client.put(experience)
                return client.take()[0]

        yield pass_through
