"""Quick measurements of demonstrations, from which a policy's defaults are chosen."""

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.regression import RandomFeatureRegression, squared_distances
from tfgail.data.cleaning.links import find_links
from tfgail.data.cleaning.signals import Table, standardized, table_of

_MAX_ROWS, _MAX_QUERIES, _MAX_SAMPLE = 8000, 500, 1000
_MIN_ROWS = 200
# A lone episode that is shorter than this seldom comes to a state twice.
_MIN_LONE_STEPS = 500
_BLOCKS, _FOLDS = 20, 4
# An expert that follows the observation, with independent noise of variance v, can be predicted
# from the observation with an error of v. Repeating its last action has an error of 2 v or more.
_REACTIVE_RATIO = 0.5
# Repeating the last action must remove at least this much of the variance for a chunk to be of use.
_MIN_PERSISTENCE = 0.5
# Within this fraction of an action's variance, there is no room for two ways to act.
_MAX_UNEXPLAINED = 0.05


def has_unseen_intent(demonstrations: Demonstrations) -> bool:
    """Returns whether the part of the actions that the state does not explain lasts over steps.

    People follow through on what they have begun. A policy does the same only if it plans chunks.
    Only states that recur can show it, since a regression also errs where it has to extrapolate.
    """
    if len(demonstrations) == 1 and demonstrations.num_steps < _MIN_LONE_STEPS:
        return False
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    rows, is_number = _spread_rows(actions, followers=1), ~actions.is_choice
    is_subsampled = any(episode.stride > 1 for episode in demonstrations.episodes)
    if is_subsampled or len(rows) < _MIN_ROWS or not states.columns or not is_number.any():
        return False
    both = standardized(np.concatenate([actions.at(rows), actions.at(rows + 1)]))[:, is_number]
    before, after = np.split(both, 2)
    repeating = np.square(after - before)
    if repeating.mean() > 1 - _MIN_PERSISTENCE:
        return False
    points = standardized(states.at(rows + 1))
    errors, familiar = _errors(points, after), _familiar_half(points)
    return bool(errors[familiar].mean() > _REACTIVE_RATIO * repeating[familiar].mean())


def is_deterministic(demonstrations: Demonstrations) -> bool:
    """Returns whether every action is a number that the state explains all but a little of."""
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    rows = _spread_rows(actions)
    if len(rows) < _MIN_ROWS or not states.columns or actions.is_choice.any():
        return False
    errors = _errors(standardized(states.at(rows)), standardized(actions.at(rows)))
    return bool(errors.mean(0).max() < _MAX_UNEXPLAINED)


def spacing(demonstrations: Demonstrations) -> float:
    """Returns the typical distance from a state to another episode, in standard deviations."""
    states = table_of(demonstrations, "observations")
    rows = _spread_rows(states)
    if len(demonstrations) < 2 or not states.columns:
        return np.inf
    points, episodes = standardized(states.at(rows)), states.episode_of[rows]
    _, nearest = _nearest_elsewhere(points, episodes, _MAX_QUERIES)
    return float(np.median(nearest) ** 0.5)


def are_position_targets(demonstrations: Demonstrations) -> bool | None:
    """Returns whether most of the action's numbers are targets or none is, and otherwise None."""
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    if not states.columns or not actions.columns:
        return None
    targets = sum(not link.is_rate for link in find_links(states, actions))
    if 2 * targets >= max(np.sum(~actions.is_choice), 1):
        return True
    return None if targets else False


def _errors(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns each target's squared error, in a regression that has not seen the step's fold."""
    return np.square(RandomFeatureRegression(points, targets, _folds(points)).held_out - targets)


def _familiar_half(points: np.ndarray) -> np.ndarray:
    """Returns the rows, of an even sample, that lie nearest to a state in another fold."""
    queries, nearest = _nearest_elsewhere(points, _folds(points), _MAX_SAMPLE)
    return queries[nearest <= np.median(nearest)]


def _nearest_elsewhere(
    points: np.ndarray, groups: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to `most` evenly spread rows, and each one's squared distance to another group."""
    queries = np.arange(0, len(points), len(points) // most + 1)
    distances = squared_distances(points[queries], points)
    distances[groups[queries, None] == groups] = np.inf
    return queries, distances.min(1)


def _folds(points: np.ndarray) -> np.ndarray:
    return np.arange(len(points)) * _BLOCKS // len(points) % _FOLDS


def _spread_rows(table: Table, followers: int = 0) -> np.ndarray:
    rows = table.sampled_rows(followers)
    return rows[:: len(rows) // _MAX_ROWS + 1]
