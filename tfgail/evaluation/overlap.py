"""Finds recorded episodes that a policy was trained on, whose error says nothing about new ones."""

import hashlib

import numpy as np

from tfgail.core.demonstrations import Demonstrations, fingerprint, with_episodes
from tfgail.data.cleaning.signals import table_of

# Measurements do not repeat by chance, though a fixed start does. Choices repeat all the time, so
# there a whole episode must be the same.
_MIN_SHARED_STEPS, _MIN_SHARE = 3, 0.1


def trained_episodes(recorded: Demonstrations, training: Demonstrations) -> list[int]:
    """Returns the indices of the episodes that share their steps with `training`.

    Both must fit the same specs. Steps are compared, since training may have held out a segment,
    thinned the episode or dropped its idle steps.
    """
    (ours, is_measured), (theirs, _) = _steps(recorded), _steps(training)
    if not is_measured:
        whole = {episode.tobytes() for episode in theirs}
        return [index for index, episode in enumerate(ours) if episode.tobytes() in whole]
    known = {step.tobytes() for episode in theirs for step in episode}
    found = []
    for index, episode in enumerate(ours):
        steps = {step.tobytes() for step in episode}
        needed = max(min(_MIN_SHARED_STEPS, len(episode)), _MIN_SHARE * len(steps))
        found += [index] * (len(steps & known) >= needed)
    return found


def with_hash(recorded: Demonstrations, content_hash: str) -> Demonstrations | None:
    """Returns the first episodes if they have that hash, as after more have been recorded."""
    for by_values in (False, True):  # The second is the hash of a version 2 run folder.
        digest = hashlib.sha256()
        for count, episode in enumerate(recorded.episodes, 1):
            digest.update(fingerprint(episode, by_values=by_values))
            if digest.hexdigest() == content_hash:
                return with_episodes(recorded, recorded.episodes[:count])
    return None


def _steps(demonstrations: Demonstrations) -> tuple[list[np.ndarray], bool]:
    """Returns each episode's numbers, and whether any of them is a measurement."""
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    # An action may have been clipped for training, so it counts only where there is no state.
    table = states if not states.is_choice.all() else None
    values = table.values if table else np.hstack([states.values, actions.values])
    return np.split(values, states.bounds[1:-1]), bool(table) or not actions.is_choice.all()
