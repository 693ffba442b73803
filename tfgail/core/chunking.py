"""A heuristic for the size of an action chunk, from the autocorrelation of the actions."""

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves

_MIN_AUTOCORRELATION = 0.6
_MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 8, 16


def chunk_size(demonstrations: Demonstrations) -> int:
    """Returns how many successive actions stay correlated with the first, up to 16.

    Where that is fewer than 8, the expert reacts to each observation and so must the policy, so
    the result is 1. Discrete actions and subsampled episodes also give 1.
    """
    episodes = demonstrations.episodes
    if any(leaf.dtype.kind != "f" for leaf in leaves(episodes[0].actions)):
        return 1
    if any(episode.stride > 1 for episode in episodes):
        return 1
    series = [np.hstack([x.reshape(len(e), -1) for x in leaves(e.actions)]) for e in episodes]
    actions = np.concatenate(series)
    varies = np.ptp(actions, axis=0) > 0
    variance = actions.var(0)[varies]
    lag = 1
    while lag < MAX_CHUNK_SIZE:
        changes = np.concatenate([x[lag:] - x[:-lag] for x in series])[:, varies]
        if not changes.size:
            break
        if 1 - np.mean(np.square(changes) / variance) / 2 < _MIN_AUTOCORRELATION:
            break
        lag += 1
    return lag if lag >= _MIN_CHUNK_SIZE else 1
