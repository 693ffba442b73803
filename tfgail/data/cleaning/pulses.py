"""Finds rare pulses among the actions, such as a gripper's trigger.

Nearly every step's label is then "do not press", so a loss that weighs all steps alike is lowest
for a policy that never does. Cloning therefore counts each pulse many times.

A gripper's command that stays on is such a pulse too if the observation echoes it. Copying the echo
is then right at every step but the one at which the operator switches.
"""

from typing import NamedTuple

import numpy as np

from tfgail.data.cleaning.signals import Table, runs_of

_MAX_SHARE, _MAX_WEIGHT, _MAX_LEVELS = 0.08, 30.0, 4
# A pulse is no longer than this many steps, or than this fraction of an episode.
_MAX_STEPS, _MAX_LENGTH_SHARE = 3, 0.03
# The noise around a button's levels, as a fraction of its travel.
_MAX_NOISE = 0.1


class Pulse(NamedTuple):
    """A column of the action that leaves `rest` by more than `margin` only rarely, and briefly.

    With an `echo`, its rest is `rest + slope * echo`, where that is a column of the observation.
    """

    column: int
    rest: float
    margin: float
    weight: float
    echo: int | None = None
    slope: float = 0.0


def find_pulses(observations: Table, actions: Table) -> list[Pulse]:
    found = _brief_pulses(actions)
    others = set(np.flatnonzero(actions.is_choice).tolist()) - {x.column for x in found}
    return found + [x for i in sorted(others) if (x := _echoed_switch(observations, actions, i))]


def _echoed_switch(observations: Table, actions: Table, column: int) -> Pulse | None:
    commands, rows = actions.values[:, column], actions.sampled_rows(1)
    if len(levels := np.unique(commands)) != 2 or not len(rows):
        return None
    margin = float(levels[1] - levels[0]) / 2
    for echo in np.flatnonzero(observations.is_choice & (observations.span > 0)).tolist():
        seen = observations.values[:, echo]
        slope = 2 * margin / float(np.ptp(seen))
        for sign, start in ((1, seen.min()), (-1, seen.max())):
            rest = float(levels[0] - sign * slope * start)
            if not np.allclose(
                rest + sign * slope * seen[rows + 1], commands[rows], atol=margin / 10
            ):
                continue
            share = np.mean(np.abs(commands - rest - sign * slope * seen) > margin)
            if 0 < share <= _MAX_SHARE:
                return Pulse(
                    column, rest, margin, min(0.5 / share, _MAX_WEIGHT), echo, sign * slope
                )
    return None


def _brief_pulses(actions: Table) -> list[Pulse]:
    episodes, found = len(actions.bounds) - 1, []
    for index, values in enumerate(actions.values.T):
        rest = float(np.median(values))
        away = np.abs(values - rest)
        is_choice = actions.is_choice[index] and len(np.unique(values)) <= _MAX_LEVELS
        if not away.any():
            continue
        margin = float(away[away > 0].min() / 2 if is_choice else away.max() / 2)
        active = away > margin
        is_between = (away > 2 * _MAX_NOISE * margin) & ~active
        if active.mean() > _MAX_SHARE or is_between.sum() > active.sum() / 10:
            continue
        lengths = [stop - start for start, stop in runs_of(active, actions.bounds)]
        longest = max(_MAX_STEPS, _MAX_LENGTH_SHARE * len(values) / episodes)
        if len(lengths) >= max(episodes / 2, 2) and np.median(lengths) <= longest:
            found.append(Pulse(index, rest, margin, min(0.5 / active.mean(), _MAX_WEIGHT)))
    return found
