"""A policy that looks its actions up in the recordings."""

from typing import Any

import numpy as np
import tree
from tf_agents.trajectories.time_step import TimeStep

import tfgail
from tfgail.core.demonstrations import transitions_of
from tfgail.core.episode import rows
from tfgail.core.regression import squared_distances
from tfgail.evaluation.forecast.states import numbers_of


class NearestNeighbour:
    """Takes the action of a random one of the nearest recorded steps, in standardised units.

    Exact ties, as in a grid, are all candidates. It ignores text.
    """

    def __init__(self, demonstrations: tfgail.Demonstrations, seed: int) -> None:
        steps = transitions_of(demonstrations)
        states, self._actions = numbers_of(steps.observation), steps.action
        self._mean, self._scale = states.mean(0), np.maximum(states.std(0), 1e-4)
        self._states = self._standardized(steps.observation)
        self._random = np.random.default_rng(seed)

    def __call__(self, time_step: TimeStep) -> Any:
        distances = squared_distances(self._standardized(time_step.observation), self._states)
        is_nearest = distances <= distances.min(1, keepdims=True) + 1e-5
        picks = np.array([self._random.choice(np.flatnonzero(row)) for row in is_nearest])
        return tree.map_structure(np.asarray, rows(self._actions, picks))

    def _standardized(self, observation: Any) -> np.ndarray:
        return ((numbers_of(observation) - self._mean) / self._scale).astype(np.float32)
