"""How slowly the demonstrated actions change."""

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves

_ALIKE = 0.6
_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 16


def chunk_size(demonstrations: Demonstrations) -> int:
    """How many actions can be planned at once: as many as stay correlated with the first.

    Where that is only a few, the expert answers each observation, and so must the policy. Discrete
    actions and thinned episodes also give 1.
    """
    episodes = demonstrations.episodes
    if any(leaf.dtype.kind != "f" for leaf in leaves(episodes[0].actions)):
        return 1
    if any(episode.stride > 1 for episode in episodes):
        return 1
    tracks = [np.hstack([x.reshape(len(e), -1) for x in leaves(e.actions)]) for e in episodes]
    every = np.concatenate(tracks)
    moves = np.ptp(every, axis=0) > 0
    variance = every.var(0)[moves]
    size = 1
    while size < _LONGEST_CHUNK:
        changes = np.concatenate([track[size:] - track[:-size] for track in tracks])[:, moves]
        if not changes.size or 1 - np.mean(np.square(changes) / variance) / 2 < _ALIKE:
            break
        size += 1
    return size if size >= _SHORTEST_CHUNK else 1
