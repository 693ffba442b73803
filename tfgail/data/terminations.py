"""Decides which of the expert's terminations are time limits, and which are accidents."""

import dataclasses
import weakref

import numpy as np

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Episode, has_final, rows
from tfgail.core.errors import UserError, notice

# An expert whose mean episode is this fraction of the time limit is trying to survive.
_SURVIVAL_FRACTION = 0.9
_ANNOUNCED: weakref.WeakSet[Demonstrations] = weakref.WeakSet()


def without_accidental_terminations(demonstrations: Demonstrations) -> Demonstrations:
    """Leaves out the terminated episodes of an expert whose aim is to survive.

    A learner should not be rewarded for repeating such failures. Unless the user has said which
    they are, terminations count as accidental only if most episodes reach the time limit, and the
    mean episode lasts nine tenths of it. So a guess never discards most of the data.
    """
    episodes, setting = demonstrations.episodes, metadata_of(demonstrations).terminations
    survivors = [episode for episode in episodes if not episode.terminated]
    if setting == "intended" or len(survivors) == len(episodes):
        return demonstrations
    if setting == "accidental":
        if not survivors:
            raise UserError(
                "Every episode terminates, so --terminations accidental would leave none."
            )
        return with_episodes(demonstrations, survivors)
    longest = max(map(len, episodes))
    at_limit = sum(e.truncated and len(e) == longest for e in episodes)
    lasts = demonstrations.num_steps >= _SURVIVAL_FRACTION * longest * len(episodes)
    if not (at_limit and lasts):
        return demonstrations
    ended = len(episodes) - len(survivors)
    if 2 * at_limit <= len(episodes):
        _announce(
            demonstrations,
            f"{ended} of {len(episodes)} episodes terminate shortly before the time limit. That is "
            "taken for the goal, so the policy learns to terminate too. If those are failures, "
            "give --terminations accidental.",
        )
        return demonstrations
    _announce(
        demonstrations,
        f"{at_limit} of {len(episodes)} episodes last until the time limit, so the {ended} that "
        "terminate are taken for failures: their steps are imitated, and their termination is not. "
        "If terminating is the goal, give --terminations intended.",
    )
    return with_episodes(demonstrations, survivors)


def _announce(demonstrations: Demonstrations, reading: str) -> None:
    if demonstrations not in _ANNOUNCED:
        _ANNOUNCED.add(demonstrations)
        notice(reading)


def with_last_state_held(demonstrations: Demonstrations) -> Demonstrations:
    """Makes each episode half as long again with its last step, and then terminates it.

    People stop recording once they reach the goal, so the goal is otherwise their rarest state.
    """

    def held(episode: Episode) -> Episode:
        steps = np.arange(len(episode) + (len(episode) + 1) // 2 + 1)
        last = len(episode) - 1
        return dataclasses.replace(
            episode,
            observations=rows(episode.observations, np.minimum(steps, last + has_final(episode))),
            actions=rows(episode.actions, np.minimum(steps[:-1], last)),
            rewards=None,
            terminated=True,
        )

    return with_episodes(demonstrations, map(held, demonstrations.episodes))


def relabel_time_limits(demonstrations: Demonstrations, time_limit: int | None) -> Demonstrations:
    """Marks as truncated the episodes that are marked terminal exactly at a time limit.

    Many formats have one flag for both kinds of end. The limit is the one that the user gave, or
    else the environment's `time_limit`. Where no episode is marked truncated, the recorder's own
    limit shows too: several episodes share the greatest length, and it is a multiple of 50.
    """
    episodes, given = demonstrations.episodes, metadata_of(demonstrations).time_limit
    lengths = [len(episode) for episode in episodes]
    longest = max(lengths)
    limits = {time_limit if given is None else given}
    is_shared = lengths.count(longest) > 1 and longest % 50 == 0
    if given is None and is_shared and not any(e.truncated for e in episodes):
        limits.add(longest)
    mislabelled = {e for e in episodes if e.terminated and len(e) in limits and e.stride == 1}
    if not mislabelled:
        return demonstrations
    if given is None:
        notice(
            f"{len(mislabelled)} of {len(episodes)} episodes are marked terminal after exactly "
            f"{max(map(len, mislabelled))} steps. That is read as a time limit; "
            "--recorded_time_limit 0 keeps them terminal."
        )
    return with_episodes(
        demonstrations,
        (
            dataclasses.replace(e, terminated=False, truncated=True) if e in mislabelled else e
            for e in episodes
        ),
    )
