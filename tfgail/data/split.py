"""Sets demonstrations aside for validation."""

import itertools

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode, rows
from tfgail.core.errors import notice

_FEWEST_EPISODES = 5
_STRETCHES = 10


def split(
    demonstrations: Demonstrations, fraction: float, seed: int
) -> tuple[Demonstrations, Demonstrations | None]:
    """Returns the training part and the held-out part, which is None if nothing can be spared.

    Whole episodes are held out, since neighbouring steps are near copies of each other. With too
    few to spare one, each is first cut into unbroken stretches.
    """
    if not fraction or demonstrations.num_steps < 2:
        return demonstrations, None
    parts = list(demonstrations.episodes)
    if len(parts) < _FEWEST_EPISODES:
        notice(
            f"With fewer than {_FEWEST_EPISODES} episodes, stretches of them are held out "
            "instead of whole ones, so the held-out error is optimistic."
        )
        parts = [stretch for episode in parts for stretch in _stretches(episode)]
    count = min(max(round(fraction * len(parts)), 1), len(parts) - 1)
    held = set(np.random.default_rng(seed).permutation(len(parts))[:count])
    return (
        Demonstrations(part for index, part in enumerate(parts) if index not in held),
        Demonstrations(part for index, part in enumerate(parts) if index in held),
    )


def _stretches(episode: Episode) -> list[Episode]:
    cuts = np.unique(np.linspace(0, len(episode), _STRETCHES + 1).astype(int))
    return [
        Episode(*rows((episode.observations, episode.actions), slice(start, stop)))
        for start, stop in itertools.pairwise(cuts)
    ]
