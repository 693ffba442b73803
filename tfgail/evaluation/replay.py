"""Runs a policy on recorded observations, without a simulator."""

import dataclasses

import numpy as np
import tree
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import FIRST, MID
from tfgail.core.episode import Episode, each, leaves, rows
from tfgail.policies.py_policies import stack_in_time

_MAX_BYTES = 50_000_000


def leading_steps(demonstrations: Demonstrations, episodes: int, steps: int) -> Demonstrations:
    """Returns the first steps of the first episodes, in memory; fewer where frames are large."""
    kept = demonstrations.episodes[:episodes]
    size = sum(array.nbytes // len(array) for array in leaves(kept[0].observations))
    steps = min(steps, _MAX_BYTES // size // len(kept) + 1)
    return Demonstrations(
        Episode(*each(np.asarray, rows((e.observations, e.actions), slice(min(steps, len(e))))))
        for e in kept
    )


def relabel(policy: PyPolicy, demonstrations: Demonstrations) -> Demonstrations:
    """Returns the episodes with the actions that `policy` takes on their observations.

    The episodes run as one batch, and the policy's memory is carried through each of them.
    """
    episodes = demonstrations.episodes
    state, actions = policy.get_initial_state(len(episodes)), []
    zeros = np.zeros(len(episodes), np.float32)
    for time in range(max(map(len, episodes))):
        frames = (rows(e.observations, min(time, len(e) - 1)) for e in episodes)
        observation = tree.map_structure(lambda *parts: np.stack(parts), *frames)
        step_type = np.full(len(episodes), MID if time else FIRST, np.int32)
        action, state, _ = policy.action(TimeStep(step_type, zeros, zeros + 1, observation), state)
        actions.append(action)
    stacked = stack_in_time(actions)
    return Demonstrations(
        dataclasses.replace(episode, actions=rows(stacked, (row, slice(len(episode)))))
        for row, episode in enumerate(episodes)
    )
