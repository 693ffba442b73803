"""Quick measurements of demonstrations, from which a policy's defaults are chosen."""

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.regression import RandomFeatureRegression, squared_distances
from tfgail.data.cleaning.links import find_links
from tfgail.data.cleaning.signals import Table, standardized, table_of

_MAX_ROWS, _MAX_QUERIES = 8000, 500
_MIN_ROWS = 200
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
    """
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    rows, is_number = _spread_rows(actions, followers=1), ~actions.is_choice
    is_subsampled = any(episode.stride > 1 for episode in demonstrations.episodes)
    if is_subsampled or len(rows) < _MIN_ROWS or not states.columns or not is_number.any():
        return False
    both = standardized(np.concatenate([actions.at(rows), actions.at(rows + 1)]))[:, is_number]
    before, after = np.split(both, 2)
    repeating = np.square(after - before).mean()
    if repeating > 1 - _MIN_PERSISTENCE:
        return False
    return bool(_unexplained(states.at(rows + 1), after).mean() > _REACTIVE_RATIO * repeating)


def is_deterministic(demonstrations: Demonstrations) -> bool:
    """Returns whether every action is a number that the state explains all but a little of."""
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    rows = _spread_rows(actions)
    if len(rows) < _MIN_ROWS or not states.columns or actions.is_choice.any():
        return False
    left = _unexplained(states.at(rows), standardized(actions.at(rows)))
    return bool(left.max() < _MAX_UNEXPLAINED)


def spacing(demonstrations: Demonstrations) -> float:
    """Returns the typical distance from a state to another episode, in standard deviations."""
    states = table_of(demonstrations, "observations")
    rows = _spread_rows(states)
    if len(demonstrations) < 2 or not states.columns:
        return np.inf
    points, episodes = standardized(states.at(rows)), states.episode_of[rows]
    queries = np.s_[:: len(rows) // _MAX_QUERIES + 1]
    distances = squared_distances(points[queries], points)
    distances[episodes[queries, None] == episodes] = np.inf
    return float(np.median(distances.min(1)) ** 0.5)


def are_position_targets(demonstrations: Demonstrations) -> bool | None:
    """Returns whether most of the action's numbers are targets or none is, and otherwise None."""
    states, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
    if not states.columns or not actions.columns:
        return None
    targets = sum(not link.is_rate for link in find_links(states, actions))
    if 2 * targets >= max(np.sum(~actions.is_choice), 1):
        return True
    return None if targets else False


def _unexplained(states: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns each target's mean squared error, in a regression that has not seen the step."""
    folds = np.arange(len(states)) * _BLOCKS // len(states) % _FOLDS
    predicted = RandomFeatureRegression(standardized(states), targets, folds).held_out
    return np.square(predicted - targets).mean(0)


def _spread_rows(table: Table, followers: int = 0) -> np.ndarray:
    rows = table.sampled_rows(followers)
    return rows[:: len(rows) // _MAX_ROWS + 1]
