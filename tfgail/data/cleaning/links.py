"""Finds the actions that are position targets, and the number of the state that follows each."""

from typing import NamedTuple

import numpy as np

from tfgail.data.cleaning.action_kinds import MIN_ROWS, action_kinds
from tfgail.data.cleaning.signals import Table, correlations

_MIN_CORRELATION = 0.9
# The state's next change correlates this much with the distance to its target.
_MIN_PULL = 0.3


class Link(NamedTuple):
    """An action that stays near `slope * state + offset`.

    Attributes:
        action: The action's column.
        state: The state's column.
        slope: The action's units in one of the state's.
        offset: The action where the state is 0.
        pulls: Whether the state then moves towards the action, as it does to a target.
        is_rate: Whether the action is a velocity, so that a zero means "stop".
    """

    action: int
    state: int
    slope: float
    offset: float
    pulls: bool
    is_rate: bool


def find_links(observations: Table, actions: Table, usable: np.ndarray | None = None) -> list[Link]:
    """Returns a link for each action that has one, judged on the `usable` rows."""
    rows = actions.sampled_rows(1)
    rows = rows if usable is None else rows[usable[rows]]
    if len(rows) < MIN_ROWS or not observations.columns or not actions.columns:
        return []
    states, commands = observations.at(rows), actions.at(rows)
    changes = observations.at(rows + 1) - states
    # A position moves a small part of its range in one step.
    is_position = changes.std(0) < 0.5 * states.std(0)
    likeness = np.abs(correlations(commands, states)) * (is_position & ~observations.is_choice)
    kinds = action_kinds(observations, actions, rows)
    links = []
    for action in np.flatnonzero(~actions.is_choice).tolist():
        ranked = []
        for state in np.argsort(-likeness[action])[:4].tolist():
            if likeness[action, state] < _MIN_CORRELATION:
                break
            x, y, change = states[:, state], commands[:, action], changes[:, state]
            slope, offset = np.polyfit(x, y, 1)
            if abs(slope - 1) < 0.2 and np.std(y - x) < 1.5 * np.std(y - slope * x):
                slope, offset = 1.0, np.mean(y - x)
            gap = (y - offset) / slope - x
            pull = correlations(gap[:, None], change[:, None]).item()
            # An observation may repeat the last action, which is no position.
            repeats = np.allclose(y, x + change)
            link = Link(
                action, state, float(slope), float(offset), pull > _MIN_PULL, kinds[action].is_rate
            )
            ranked.append(((link.pulls, not repeats, likeness[action, state]), link))
        links += [max(ranked)[1]] if ranked else []
    return links
