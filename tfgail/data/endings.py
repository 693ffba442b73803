"""Which of the expert's terminations are worth imitating."""

import numpy as np

from tfgail.core.demonstrations import Demonstrations

_LASTING_SHARE = 0.9


def intended_terminations(demonstrations: Demonstrations) -> np.ndarray:
    """For each episode, whether it terminated and that was, as far as can be told, the aim.

    An expert that reaches the time limit, and on average uses nine tenths of it, is trying to last.
    Its terminations are slips, and a learner should not be rewarded for repeating them.
    """
    episodes = demonstrations.episodes
    longest = max(map(len, episodes))
    reaches_limit = any(e.truncated and len(e) == longest for e in episodes)
    lasts = reaches_limit and demonstrations.num_steps >= _LASTING_SHARE * longest * len(episodes)
    return np.array([episode.terminated and not lasts for episode in episodes])
