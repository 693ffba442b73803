"""Finds logs whose actions do not lead their observations, which only the user can mend."""

from typing import NamedTuple

import numpy as np

from tfgail.data.cleaning.links import Link, find_links
from tfgail.data.cleaning.signals import Table, names, standardized

_MIN_ROWS = 30
# An action that leads its state by less than this fraction of a step's motion commands nothing.
_MAX_LEAD = 0.1
# One alignment is far better than the other if it leaves this fraction of the other's error.
_FAR_BETTER = 0.4
_MAX_UNEXPLAINED = 0.25


class Finding(NamedTuple):
    """An episode's flag, and the rest of a sentence that starts by naming the episodes."""

    flag: str
    text: str


def timing_finding(observations: Table, actions: Table, usable: np.ndarray) -> Finding | None:
    """Returns a finding if the action is merely the state, or was logged before its observation."""
    rows = actions.sampled_rows(1)
    rows = rows[usable[rows]]
    if len(rows) < max(_MIN_ROWS, 5 * len(actions.columns)) or not actions.columns:
        return None
    if not observations.columns:
        return None
    links = find_links(observations, actions, usable)
    copies = [link for link in links if _is_copy(observations, actions, link, rows)]
    if late := _late_columns(observations, actions, links, copies, rows):
        return Finding(
            "observed after acting",
            "each observation seems to have been logged after its action: the change "
            f"of {names(observations, late)} follows the action in the same row, and not the one "
            "in the row before. A policy would learn to repeat what has just happened. Log the "
            "observation before acting, or shift the actions up by one row, so that each "
            "observation is paired with the next row's action.",
        )
    if copies and 2 * len(copies) >= (~actions.is_choice).sum():
        return Finding(
            "action is state",
            f"the action is merely the state: {names(actions, [x.action for x in copies])} "
            f"equal {names(observations, [x.state for x in copies])} in the same row. A policy "
            "would learn to stay where it is. Log the commanded targets (or choose them with "
            "--column actions=NAME), or use the next step's state as the action. If the state was "
            "read after acting, shift the actions up by one row.",
        )
    return None


def _is_copy(observations: Table, actions: Table, link: Link, rows: np.ndarray) -> bool:
    """Returns whether the action is where the state is, and says nothing of where it goes."""
    state, later = (observations.at(x)[:, link.state] for x in (rows, rows + 1))
    gap = (actions.at(rows)[:, link.action] - link.offset) / link.slope - state
    change, noise = later - state, observations.noise[link.state]
    moving = np.abs(change) >= np.quantile(np.abs(change), 0.75)
    gap, change = gap[moving], change[moving]
    # Two readings of one joint differ by the sensor's noise.
    is_close = np.median(np.abs(gap)) <= max(_MAX_LEAD * np.median(np.abs(change)), 2 * noise)
    return bool(is_close and abs(gap @ change) < 2 * _MAX_LEAD * (change @ change))


def _late_columns(
    observations: Table, actions: Table, links: list[Link], copies: list[Link], rows: np.ndarray
) -> list[int]:
    """Returns the columns whose change the next action explains, if none speaks against that.

    An expert's next action also reveals the change, since it responds to it. But then some other
    number still changes as the present action says.
    """
    states = observations.at(rows)
    changes = observations.at(rows + 1) - states
    now, later = (_encoded(actions, x) for x in (rows, rows + 1))
    errors = [_unexplained(changes, x) for x in (now, later)]
    for link in links:
        pair = [link.state]
        for error, at in zip(errors, (rows, rows + 1), strict=True):
            gap = actions.at(at)[:, [link.action]] - link.slope * states[:, pair]
            error[pair] = 1 if link in copies else _unexplained(changes[:, pair], gap)
    present, following = errors
    is_late = (following < _FAR_BETTER * present) & (following < _MAX_UNEXPLAINED)
    if not is_late.any():
        return []
    is_timely = (present < _FAR_BETTER * following) & (present < _MAX_UNEXPLAINED)
    if len(rows) > 5 * (states.shape[1] + now.shape[1]):
        present, following = (_unexplained(changes, np.hstack([states, x])) for x in (now, later))
        is_timely |= present < _FAR_BETTER * following
    return [] if is_timely.any() else np.flatnonzero(is_late).tolist()


def _encoded(actions: Table, rows: np.ndarray) -> np.ndarray:
    """Returns the actions with each choice one-hot."""
    values = actions.at(rows)
    columns = [values[:, ~actions.is_choice]]
    columns += [x[:, None] == np.unique(x) for x in values[:, actions.is_choice].T]
    return np.hstack(columns)


def _unexplained(targets: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Returns the fraction of each target's variance that a linear fit leaves; 1 for a constant."""
    targets, inputs = standardized(targets), standardized(inputs)
    gram = inputs.T @ inputs + 1e-9 * len(inputs) * np.eye(inputs.shape[1])
    left = np.square(targets - inputs @ np.linalg.solve(gram, inputs.T @ targets)).mean(0)
    return np.where(targets.any(0), left + 1e-5, 1)
