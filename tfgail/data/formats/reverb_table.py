"""The trajectories in a table of a running Reverb server."""

import math
from collections.abc import Iterable
from typing import Any

import tensorflow as tf
import tree

from tfgail.core.errors import UserError
from tfgail.data.formats import trajectories
from tfgail.data.request import Request
from tfgail.data.table import Table
from tfgail.runtime.muting import muted_stderr

_TIMEOUT_SECONDS = 10


def read(client: Any, request: Request) -> Iterable[Table]:
    """Samples through a `reverb.Client` until it has seen every item. A queue is emptied."""
    tables = client.server_info(_TIMEOUT_SECONDS)
    name = request.options.split or (next(iter(tables)) if len(tables) == 1 else None)
    if name not in tables:
        raise UserError(f"name one of its tables with split=; it has {list(tables)}")
    info = tables[name]
    size, limiter = info.current_size, info.rate_limiter_info
    if not trajectories.is_item(info.signature):
        raise UserError(f"the table {name!r} has no signature that is a Trajectory")
    is_queue = info.max_times_sampled == 1
    limited = not is_queue and (info.max_times_sampled or limiter.min_diff > -1e300)
    if limited or limiter.min_size_to_sample > (1 if is_queue else size):
        raise UserError(f"the limits on sampling {name!r} would not let all of it be read")

    items: dict[int, Any] = {}
    # By then, uniform sampling has missed an item with a chance below one in a billion.
    for _ in range(1 if is_queue else int(math.log(size + 1)) + 21):
        with muted_stderr():
            for sample in client.sample(name, size, emit_timesteps=False) if size else ():
                items.setdefault(sample.info.key, sample.data)
        if len(items) >= size:
            break
    if len(items) < size:
        raise UserError(f"the sampler of {name!r} reached only {len(items)} of its {size} items")
    packed = [tf.nest.pack_sequence_as(info.signature, tree.flatten(x)) for x in items.values()]
    request.note("Format", "Reverb table")
    return trajectories.read(packed, request, ordered=is_queue, is_batch=False)
