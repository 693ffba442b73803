"""How far a policy's episodes are from the expert's, measured without any reward."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tf_agents.specs import tensor_spec

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.episode import concatenate, duration, has_final, rows
from tfgail.core.traits import Traits
from tfgail.data.terminations import without_accidental_terminations
from tfgail.envs.task import Task
from tfgail.networks.fixed_features import FixedFeatures
from tfgail.networks.preprocessor import Preprocessor

_DIRECTIONS = 64
_QUANTILES = (np.arange(100) + 0.5) / 100
_MAX_STATES, _MAX_NUMBERS = 8192, 100_000_000
# Time in the absorbing state beyond the expert's counts as this many standard deviations away.
_ABSORBED_DISTANCE = 2.0


class StateDistance:
    """A distance from the expert's episodes, in units of the expert's standard deviation.

    It is the sum of three terms. The first is the sliced Wasserstein distance between states. By
    it alone, a policy that walks like the expert and then falls would score well, so the second
    compares the time left after terminations. A crash may take as long as a landing, so the third
    is how far each terminal state lies from the expert's nearest state.

    Large images are compared by the principal components of the expert's.

    Args:
        expert: The demonstrations.
        observation_spec: The spec of the environment's observations.
        horizon: The length at which evaluation truncates an episode.
        observation_fn: Maps observations to the part of them that is compared.
        holds_last_state: Whether every episode counts as staying in its last state until the
            horizon. Only the first term then applies.
    """

    def __init__(
        self,
        expert: Demonstrations,
        observation_spec: Any,
        horizon: int,
        observation_fn: Callable[[Any], Any] | None = None,
        holds_last_state: bool = False,
    ) -> None:
        self._holds_last_state = holds_last_state
        expert = without_accidental_terminations(expert)
        preprocessor = Preprocessor(tensor_spec.from_spec(observation_spec), observation_fn)
        shown = transitions_of(expert).observation
        preprocessor.update(shown)
        self._features = FixedFeatures(preprocessor, shown)
        self._max_states = min(_MAX_STATES, _MAX_NUMBERS // specs.size(observation_spec))
        self._horizon = max(horizon, *map(duration, expert.episodes))
        directions = np.random.default_rng(0).normal(size=(self._features.size, _DIRECTIONS))
        self._directions = (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)
        states = self._states(expert)
        self._expert_quantiles = self._quantiles(states)
        self._expert_time_left = self._time_left(expert)
        self._expert_states = np.concatenate([states, self._terminal_states(expert)])

    @classmethod
    def of(cls, task: Task, traits: Traits) -> "StateDistance":
        """Returns the distance from a task's demonstrations, as an agent with `traits` needs it."""
        assert task.demonstrations is not None
        arguments = task.observation_spec, task.horizon, traits.observation_fn
        return cls(task.demonstrations, *arguments, traits.holds_last_state)

    def __call__(self, episodes: Demonstrations) -> float:
        states = np.abs(self._quantiles(self._states(episodes)) - self._expert_quantiles).mean()
        if self._holds_last_state:
            return float(states)
        time_left = np.abs(self._time_left(episodes) - self._expert_time_left).mean()
        endings = sum(
            np.sqrt(np.square(self._expert_states - state).mean(1).min())
            for state in self._terminal_states(episodes)
        )
        return float(states + _ABSORBED_DISTANCE * time_left + endings / len(episodes))

    def _states(self, episodes: Demonstrations) -> np.ndarray:
        """Samples equally many states from each episode, so that a long one does not dominate."""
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
        return self._features.in_blocks(concatenate(picks))

    def _terminal_states(self, episodes: Demonstrations) -> np.ndarray:
        last = [rows(e.observations, np.s_[-1:]) for e in episodes.episodes if e.terminated]
        if not last:
            return np.zeros((0, self._features.size), np.float32)
        return self._features.in_blocks(concatenate(last))

    def _quantiles(self, states: np.ndarray) -> np.ndarray:
        ordered = np.sort(self._directions.T @ states.T)
        return ordered[:, (_QUANTILES * len(states)).astype(int)]

    def _time_left(self, episodes: Demonstrations) -> np.ndarray:
        """Returns quantiles of the fraction of the horizon that remains after a termination."""
        left = [e.terminated * (1 - duration(e) / self._horizon) for e in episodes.episodes]
        return np.sort(left)[(_QUANTILES * len(left)).astype(int)]
