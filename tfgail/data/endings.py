"""Which of the expert's terminations are real, and which of those are worth imitating."""

import dataclasses

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import notice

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


def with_time_limits(demonstrations: Demonstrations, time_limit: int | None) -> Demonstrations:
    """Many formats have one flag for both kinds of end; the episode's length tells them apart.

    The limit is the environment's. Where no episode is marked truncated, the recorder's own limit
    shows too: several episodes share the greatest length, and it is a round number.
    """
    episodes, limits = demonstrations.episodes, {time_limit}
    lengths = [len(episode) for episode in episodes]
    longest = max(lengths)
    if lengths.count(longest) > 1 and longest % 50 == 0 and not any(e.truncated for e in episodes):
        limits.add(longest)
    mislabelled = {e for e in episodes if e.terminated and len(e) in limits and e.stride == 1}
    if not mislabelled:
        return demonstrations
    notice(
        f"{len(mislabelled)} of {len(episodes)} episodes are marked terminal after exactly "
        f"{max(map(len, mislabelled))} steps. That is read as a time limit."
    )
    return Demonstrations(
        dataclasses.replace(e, terminated=False, truncated=True) if e in mislabelled else e
        for e in episodes
    )
