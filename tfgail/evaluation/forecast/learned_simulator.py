"""A simulator that is learned from the recordings, for runs that have no other."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tree
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.angles import nearest
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import FIRST, MID
from tfgail.core.episode import concatenate, leaves, rows
from tfgail.core.regression import squared_distances
from tfgail.data.cleaning.links import find_links
from tfgail.data.cleaning.signals import table_of
from tfgail.evaluation.forecast.dynamics import DynamicsNetwork
from tfgail.evaluation.forecast.states import RecordedStates, numbers_of, periods_of

_EPOCHS, _MAX_STEPS = 1.5, 5000
# A start is mixed with one of this many of its nearest others.
_NEIGHBOURS, _MAX_STARTS = 3, 2000


class LearnedSimulator:
    """Predicts the next observation from the present one and the last two actions.

    It knows only what the recordings show. So it sees a policy stall or wander off, and is too kind
    to one that narrowly misses a contact.

    Args:
        demonstrations: The recordings, with actions and a stride of 1.
        states: Their observations.
        observation_spec: The array spec of what the policy takes.
    """

    def __init__(
        self, demonstrations: Demonstrations, states: RecordedStates, observation_spec: Any
    ) -> None:
        self._states, self._spec, table = states, observation_spec, states.table
        self._first = concatenate(
            [rows(x.observations, np.s_[:1]) for x in demonstrations.episodes[:_MAX_STARTS]]
        )
        self._actions = actions = table_of(demonstrations, "actions")
        self._links = [link for link in find_links(table, actions) if link.pulls]
        self._action_periods = periods_of(demonstrations, "actions", actions.columns)
        self._choices = [
            (column, np.unique(actions.values[:, column]))
            for column in np.flatnonzero(actions.is_choice)
        ]
        self._levels = [
            (column, np.unique(table.values[:, column]))
            for column in np.flatnonzero(table.is_choice)
        ]
        now = table.sampled_rows(1)
        before = np.maximum(now - 1, table.bounds[table.episode_of[now]])
        commands, earlier = (self._commands(table.at(x), actions.at(x)) for x in (now, before))
        self._command_mean, self._command_scale = commands.mean(0), commands.std(0) + 1e-9
        changes = nearest(table.at(now + 1) - table.at(now), 0, states.periods)
        self._change_scale = np.sqrt(np.square(changes).mean(0))
        inputs = self._inputs(table.at(now), commands, earlier)
        targets = changes / np.maximum(self._change_scale, 1e-12)
        self._network = DynamicsNetwork(inputs, targets, min(int(_EPOCHS * len(now)), _MAX_STEPS))
        # What the network misses returns as noise, so that a fixed start has several outcomes.
        self._noise = np.median(np.abs(self._network(inputs) - targets), 0) * ~table.is_choice
        self._low, self._high = table.values.min(0), table.values.max(0)

    def play(self, policy: PyPolicy, episodes: int, steps: int, seed: int) -> list[np.ndarray]:
        """Returns the numbers of each episode's observations, [steps + 1, columns]."""
        random = np.random.default_rng(seed)
        template, starts = self._starts(episodes, random)
        memory, zeros = policy.get_initial_state(episodes), np.zeros(episodes, np.float32)

        def act(time: int, states: np.ndarray) -> np.ndarray:
            nonlocal memory
            step_type = np.full(episodes, MID if time else FIRST, np.int32)
            time_step = TimeStep(step_type, zeros, zeros + 1, self._observation(template, states))
            action, memory, _ = policy.action(time_step, memory)
            return numbers_of(action)

        return self._rollouts(starts, act, steps, random)

    def replay(self, episodes: int, steps: int) -> list[np.ndarray]:
        """Returns the same for the first recorded episodes' own actions, as far as they go."""
        bounds = self._states.table.bounds[: episodes + 1]
        firsts, lengths = bounds[:-1], np.diff(bounds)

        def act(time: int, states: np.ndarray) -> np.ndarray:
            return self._actions.at(firsts + np.minimum(time, lengths - 1))

        starts, steps = self._states.table.at(firsts), min(steps, lengths.max())
        visited = self._rollouts(starts, act, steps, np.random.default_rng(0))
        return [states[: length + 1] for states, length in zip(visited, lengths, strict=True)]

    def _rollouts(
        self,
        state: np.ndarray,
        act: Callable[[int, np.ndarray], np.ndarray],
        steps: int,
        random: np.random.Generator,
    ) -> list[np.ndarray]:
        visited, earlier = [state], None
        for time in range(steps):
            commands = self._commands(state, act(time, state))
            inputs = self._inputs(state, commands, commands if earlier is None else earlier)
            change = self._network(inputs) + self._noise * random.standard_normal(state.shape)
            state, earlier = self._possible(state + self._change_scale * change), commands
            visited.append(state)
        return list(np.stack(visited, 1))

    def _starts(self, count: int, random: np.random.Generator) -> tuple[Any, np.ndarray]:
        """Returns recorded first observations, and their numbers moved towards a neighbour's.

        A policy that has learned its episodes by heart would succeed from the recorded starts.
        """
        firsts = numbers_of(self._first)
        picked = random.permutation(np.resize(random.permutation(len(firsts)), count))
        features = self._states.features(firsts)
        distances = squared_distances(features[picked], features)
        for texts in (x for x in leaves(self._first) if x.dtype == object):
            distances[texts[picked, None] != texts] = np.inf
        ranks = random.integers(1, _NEIGHBOURS + 1, count) % np.isfinite(distances).sum(1)
        others = distances.argsort(1)[np.arange(count), ranks]
        gaps = nearest(firsts[others] - firsts[picked], 0, self._states.periods)
        moves = random.uniform(0, 0.5, (count, 1)) * gaps * ~self._states.table.is_choice
        return rows(self._first, picked), self._possible(firsts[picked] + moves)

    def _commands(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Gives a position target as its distance from the state, and a choice as one-hot too."""
        commands = actions.copy()
        for link in self._links:
            gap = actions[:, link.action] - link.offset - link.slope * states[:, link.state]
            commands[:, link.action] = nearest(gap, 0, self._action_periods[link.action])
        one_hot = [_nearest_level(actions[:, i], x)[:, None] == x for i, x in self._choices]
        return np.hstack([commands, *one_hot])

    def _inputs(self, states: np.ndarray, *commands: np.ndarray) -> np.ndarray:
        scaled = [(x - self._command_mean) / self._command_scale for x in commands]
        return np.hstack([self._states.features(states), *scaled]).clip(-10, 10).astype(np.float32)

    def _possible(self, states: np.ndarray) -> np.ndarray:
        """Wraps angles, rounds choices to a recorded value, and keeps the rest finite."""
        low, high = self._low, self._high
        states = nearest(states, (low + high) / 2, self._states.periods)
        states = states.clip(2 * low - high, 2 * high - low)
        for column, levels in self._levels:
            states[:, column] = _nearest_level(states[:, column], levels)
        return states

    def _observation(self, template: Any, states: np.ndarray) -> Any:
        parts, start = [], 0
        for first, spec in zip(leaves(template), tree.flatten(self._spec), strict=True):
            if specs.is_text(spec):
                parts.append(first)
                continue
            numbers = states[:, start : (start := start + specs.size(spec))]
            numbers = numbers if specs.is_continuous(spec) else numbers.round()
            parts.append(numbers.reshape(-1, *spec.shape).astype(spec.dtype))
        return tree.unflatten_as(self._spec, parts)


def _nearest_level(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return levels[np.abs(values[:, None] - levels).argmin(1)]
