"""How far a policy's episodes are from the expert's, measured without any reward."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode, concatenate, duration, has_final, leaves, rows
from tfgail.core.regression import squared_distances
from tfgail.core.traits import Traits
from tfgail.data.terminations import without_accidental_terminations
from tfgail.envs.task import Task
from tfgail.networks.fixed_features import FixedFeatures
from tfgail.networks.preprocessor import Preprocessor

_DIRECTIONS = 64
_QUANTILES = (np.arange(100) + 0.5) / 100
_MAX_STATES, _MAX_ENDS, _MAX_NUMBERS = 8192, 1024, 100_000_000
# Time in the absorbing state beyond the expert's counts as this many standard deviations away.
_ABSORBED_DISTANCE = 2.0
# An episode that should have terminated, and has not, is this much farther than its last state.
_UNFINISHED_DISTANCE = 0.5
# A difference in the states that sampling explains counts this much, so that it only breaks ties.
_WEIGHT_OF_NOISE = 0.1
_SPLITS = 4


class StateDistance:
    """A distance from the expert's episodes, in units of the expert's standard deviation.

    It is the sum of three terms. The first is the sliced Wasserstein distance between states. By
    it alone, a policy that walks like the expert and then falls would score well, so the second
    compares the time left after terminations. A crash may take as long as a landing, so the third
    is how far each episode ends from where the expert's do. That includes those that run into the
    time limit, as far as they are more than the expert's.

    A few recordings cover only some of a task's starts, so the expert itself would differ from
    them. The first and the third term are therefore net of how the recordings differ among
    themselves.

    Large images are compared by the principal components of the expert's.

    Args:
        expert: The demonstrations.
        observation: The environment's observations, as features or as tensor specs.
        horizon: The length at which evaluation truncates an episode.
        observation_fn: Maps observations to the part of them that is compared.
        holds_last_state: Whether every episode counts as staying in its last state until the
            horizon. Only the first term then applies.
    """

    def __init__(
        self,
        expert: Demonstrations,
        observation: Any,
        horizon: int,
        observation_fn: Callable[[Any], Any] | None = None,
        holds_last_state: bool = False,
    ) -> None:
        self._holds_last_state = holds_last_state
        expert = without_accidental_terminations(expert)
        preprocessor = Preprocessor(observation, observation_fn)
        size = sum(math.prod(x.shape[1:]) for x in leaves(expert.episodes[0].observations))
        self._max_states = min(_MAX_STATES, _MAX_NUMBERS // size)
        stride = math.ceil(expert.num_steps * size / _MAX_NUMBERS)
        shown = concatenate(
            [rows(e.observations, np.arange(0, len(e), stride)) for e in expert.episodes]
        )
        preprocessor.update(shown)
        self._features = FixedFeatures(preprocessor, shown)
        self._horizon = max(horizon, *map(duration, expert.episodes))
        directions = np.random.default_rng(0).normal(size=(self._features.size, _DIRECTIONS))
        self._directions = (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)
        states = self._states(expert)
        self._expert_quantiles = self._quantiles(states)
        # One-hot columns are not standardised, and together vary only as much as one number.
        variance = states.var((0, 1))
        self._unit = np.sqrt(variance.mean()) if variance.sum() > 1e-3 else 1.0
        self._state_noise = self._sampling_noise(states)
        self._expert_time_left = self._time_left(expert)
        self._finished = np.mean([e.terminated and duration(e) <= horizon for e in expert.episodes])
        ended = [episode for episode in expert.episodes if episode.terminated]
        self._ends = self._last_states(ended[:_MAX_ENDS]) if ended else np.concatenate(states)
        self._end_noise = 0.0
        if len(ended) > 1:
            apart = squared_distances(self._ends, self._ends)
            np.fill_diagonal(apart, np.inf)
            self._end_noise = np.sqrt(apart.min(1)).mean()

    @classmethod
    def of(cls, task: Task, traits: Traits) -> "StateDistance":
        """Returns the distance from a task's demonstrations, as an agent with `traits` needs it."""
        assert task.demonstrations is not None
        arguments = task.features.observation, task.horizon, traits.observation_fn
        return cls(task.demonstrations, *arguments, traits.holds_last_state)

    def __call__(self, played: Demonstrations) -> float:
        from scipy.stats import wasserstein_distance  # It is slow to import.

        states = np.abs(self._quantiles(self._states(played)) - self._expert_quantiles).mean()
        states = (states - (1 - _WEIGHT_OF_NOISE) * min(states, self._state_noise)) / self._unit
        if self._holds_last_state:
            return float(states)
        time_left = wasserstein_distance(self._time_left(played), self._expert_time_left)
        return float(states + _ABSORBED_DISTANCE * time_left + self._endings(played))

    def _endings(self, played: Demonstrations) -> float:
        nearest = squared_distances(self._last_states(played.episodes), self._ends).min(1)
        away = np.maximum(np.sqrt(nearest) - self._end_noise, 0) / self._unit
        ended = np.array([episode.terminated for episode in played.episodes], bool)
        total = np.mean(away * ended)
        if (unfinished := self._finished - ended.mean()) > 0:
            total += unfinished * (away[~ended].mean() + _UNFINISHED_DISTANCE)
        return float(total)

    def _sampling_noise(self, states: np.ndarray) -> float:
        """Returns about how far these episodes' states lie from those of endlessly many more."""
        if len(states) < 2:
            return 0.0
        random, gaps = np.random.default_rng(0), []
        for _ in range(_SPLITS):
            first, second = map(self._quantiles, np.array_split(random.permutation(states), 2))
            gaps.append(np.abs(first - second).mean())
        return float(np.mean(gaps)) / 2  # The difference of two halves has four times the variance.

    def _states(self, episodes: Demonstrations) -> np.ndarray:
        """Returns [episode, sample, feature]: as many from each, so that no long one dominates."""
        longest = self._horizon if self._holds_last_state else max(map(len, episodes.episodes))
        count = min(-(-self._max_states // len(episodes)), longest)
        # The sample is stratified, since even spacing could alias with a periodic gait.
        random = np.random.default_rng(0)
        picks = []
        for episode in episodes.episodes[: self._max_states]:
            span = self._horizon / episode.stride if self._holds_last_state else len(episode)
            times = ((np.arange(count) + random.random(count)) * span // count).astype(int)
            last = len(episode) - 1 + has_final(episode)
            picks.append(rows(episode.observations, np.minimum(times, last)))
        return self._features.in_blocks(concatenate(picks)).reshape(len(picks), count, -1)

    def _last_states(self, episodes: Sequence[Episode]) -> np.ndarray:
        last = [rows(episode.observations, np.s_[-1:]) for episode in episodes]
        return self._features.in_blocks(concatenate(last)).astype(np.float64)

    def _quantiles(self, states: np.ndarray) -> np.ndarray:
        ordered = np.sort(self._directions.T @ np.concatenate(states).T)
        return ordered[:, (_QUANTILES * ordered.shape[1]).astype(int)]

    def _time_left(self, episodes: Demonstrations) -> list[float]:
        """Returns the fraction of the horizon that remains after each episode's termination."""
        return [e.terminated * (1 - duration(e) / self._horizon) for e in episodes.episodes]
