"""How far a policy's episodes are from the expert's, measured without any reward."""

from typing import Any

import numpy as np

from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.episode import duration, rows
from tfgail.data.endings import without_slips
from tfgail.networks.encoder import Encoder

_DIRECTIONS = 64
_QUANTILES = (np.arange(100) + 0.5) / 100
_MOST_STATES = 8192
# Time spent absorbed where the expert is not counts as a state this many deviations away.
_ABSORBED_DISTANCE = 2.0


class StateDistance:
    """The sliced Wasserstein distance between standardised states, plus a term for endings.

    Without that term, a policy that walks like the expert and then falls would score well.
    """

    def __init__(self, expert: Demonstrations, observation_spec: Any, horizon: int) -> None:
        expert = without_slips(expert)
        self._encoder = Encoder(observation_spec)
        self._encoder.update(transitions_of(expert).observation)
        self._horizon = max(horizon, *map(duration, expert.episodes))
        directions = np.random.default_rng(0).normal(size=(self._encoder.size, _DIRECTIONS))
        self._directions = (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)
        self._expert_quantiles = self._quantiles(expert)
        self._expert_absorbed = self._absorbed(expert)

    def __call__(self, episodes: Demonstrations) -> float:
        states = np.abs(self._quantiles(episodes) - self._expert_quantiles).mean()
        endings = abs(self._absorbed(episodes) - self._expert_absorbed)
        return float(states + _ABSORBED_DISTANCE * endings)

    def _quantiles(self, episodes: Demonstrations) -> np.ndarray:
        chosen = np.random.default_rng(0).permutation(episodes.num_steps)[:_MOST_STATES]
        states = self._encoder(rows(transitions_of(episodes).observation, chosen)).numpy()
        ordered = np.sort(self._directions.T @ states.T)
        return ordered[:, (_QUANTILES * len(states)).astype(int)]

    def _absorbed(self, episodes: Demonstrations) -> float:
        """The mean share of the horizon that is left after a termination."""
        left = [e.terminated * (1 - duration(e) / self._horizon) for e in episodes.episodes]
        return float(np.mean(left))
