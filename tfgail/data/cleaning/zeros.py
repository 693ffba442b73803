"""Finds position targets that were logged as zeros, as when a leader arm is unplugged."""

import numpy as np

from tfgail.data.cleaning.links import find_links
from tfgail.data.cleaning.signals import Table, runs_of

# A longer run of zeros cannot be filled in from its neighbours.
_MAX_DROPOUT = 3
# A target is far from the state at this multiple of the greatest distance that is usual.
_FAR = 2.0


def find_zero_targets(
    observations: Table, actions: Table, is_zero: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Returns the episodes whose targets are lost, and the cells of dropouts that can be mended.

    A zero is a real command where actions are velocities, or where the arm then goes to zero.
    """
    dropouts = np.zeros(actions.values.shape, bool)
    suspects = ~actions.is_choice & is_zero.any(0)
    if not suspects.any():
        return [], dropouts
    # Several numbers at exactly 0 are suspect, where one may be a gripper at its limit.
    usable = is_zero[:, suspects].sum(1) < min(suspects.sum(), 2)
    links = find_links(observations, actions, usable)
    links = [x for x in links if suspects[x.action] and not x.is_rate]
    if not links:
        return [], dropouts
    columns = [x.action for x in links]
    slopes, offsets = np.array([(x.slope, x.offset) for x in links]).T
    reached = observations.values[:, [x.state for x in links]] * slopes + offsets
    usual = np.quantile(np.abs(reached - actions.values[:, columns])[usable], 0.95, axis=0)
    distances = (
        np.abs(reached - actions.values[:, columns])
        / np.maximum(usual, 1e-12)
        * is_zero[:, columns]
    )
    lost = []
    blank = is_zero[:, columns].sum(1) >= max((len(links) + 1) // 2, min(len(links), 2))
    for start, stop in runs_of(blank, actions.bounds):
        distance = distances[start:stop].max(1)
        episode = int(actions.episode_of[start])
        if stop - start == len(actions.episode(episode)):
            lost += [episode] * bool(distance.max() > _FAR)
        elif stop - start <= _MAX_DROPOUT:
            dropouts[start:stop, columns] = is_zero[start:stop, columns] & (distance.min() > _FAR)
        elif np.median(distance) > _FAR and not _homes(distance):
            lost.append(episode)
    return sorted(set(lost)), dropouts


def _homes(distance: np.ndarray) -> bool:
    """Returns whether the arm heads steadily for zero, as it would if that had been commanded."""
    strays = (distance - np.minimum.accumulate(distance)).max()
    return bool(distance[-1] < distance[0] / 2 and strays < 1)
