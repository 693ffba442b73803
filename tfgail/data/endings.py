"""Which of the expert's terminations are worth imitating."""

from tfgail.core.demonstrations import Demonstrations

_LASTING_SHARE = 0.9


def without_slips(demonstrations: Demonstrations) -> Demonstrations:
    """Leaves out the episodes whose termination was, as far as can be told, not the aim.

    An expert that reaches the time limit, and on average uses nine tenths of it, is trying to last.
    Its terminations are slips, and a learner should not be rewarded for repeating them.
    """
    episodes = demonstrations.episodes
    longest = max(map(len, episodes))
    reaches_limit = any(e.truncated and len(e) == longest for e in episodes)
    if reaches_limit and demonstrations.num_steps >= _LASTING_SHARE * longest * len(episodes):
        return Demonstrations(episode for episode in episodes if not episode.terminated)
    return demonstrations
