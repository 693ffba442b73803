"""Tells the waits that a task needs from an operator's pauses, where no observation shows why.

A gripper that is not observed still takes time to close. Such a wait looks idle, but it recurs: it
follows the same command nearly every time, or nearly every episode has one where its motion turns.
A pause comes at no fixed place, and the same motion goes on after it.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfgail.data.cleaning.signals import Table

_USUALLY = 0.8
# A needed wait is dropped only beyond this multiple of its median length.
_MARGIN = 2
_MAX_TURN_COSINE, _AT_LIMIT = 0.5, 0.1


class Stretch(NamedTuple):
    """Idle rows of a table, from `start` up to `stop`. Their `kind` is their episode's flag."""

    episode: int
    start: int
    stop: int
    kind: str

    @property
    def leading(self) -> bool:
        return self.kind == "idle start"

    @property
    def length(self) -> int:
        return self.stop - self.start

    def steps(self, bounds: np.ndarray) -> tuple[int, int]:
        """Returns the start and the stop as steps of the episode."""
        first = int(bounds[self.episode])
        return self.start - first, self.stop - first


def without_needed(
    stretches: Sequence[Stretch], observations: Table, actions: Table, window: int
) -> list[Stretch]:
    """Returns the stretches less the waiting that recurs. `window` is the shortest pause."""
    pauses = [x for x in stretches if not x.leading]
    groups = _after_commands(pauses, actions, window)
    if actions.is_choice.all():
        groups += _counted(pauses, actions)
    else:
        groups += _at_turns(pauses, observations, actions, window)
    needed: dict[Stretch, int] = collections.defaultdict(int)
    for group in groups:
        allowed = int(_MARGIN * np.median([x.length for x in group]))
        for stretch in group:
            needed[stretch] = max(needed[stretch], allowed)
    shortened = (x._replace(start=x.start + needed[x]) for x in stretches)
    return [x for x in shortened if x.length > 0]


def _after_commands(pauses: list[Stretch], actions: Table, window: int) -> list[list[Stretch]]:
    """Returns the waits after each change of a choice that is usually followed by one."""
    groups: list[list[Stretch]] = []
    if not pauses:
        return groups
    starts, reach = (
        np.array([x.start for x in pauses]),
        1 if actions.is_choice.all() else 2 * window,
    )
    kinds: dict[tuple[int, float, float], list[Stretch | None]] = collections.defaultdict(list)
    for column, values in _switches(actions):
        changes = np.flatnonzero((values[1:] != values[:-1]) & (actions.steps_left[:-1] > 0)) + 1
        nearest = np.searchsorted(starts, changes).clip(max=len(starts) - 1)
        # Nothing need follow the last command of an episode.
        for row, index in zip(changes.tolist(), nearest.tolist(), strict=True):
            pause = pauses[index]
            follows = 0 <= pause.start - row <= reach and pause.episode == actions.episode_of[row]
            # A key that is released and pressed again only interrupts one motion.
            resumes = values[pause.stop] == values[row - 1]
            resumes &= values[row] == 0 or len(actions.columns) == 1
            kind = kinds[column, values[row - 1], values[row]]
            if follows and not resumes and pause.length > 1:
                kind.append(pause)
            elif actions.steps_left[row] > window:
                kind.append(None)
    followed = sum(x is not None for kind in kinds.values() for x in kind)
    total = sum(map(len, kinds.values()))
    for kind in kinds.values():
        waits = [x for x in kind if x is not None]
        # Someone who taps keys more slowly than the steps go by waits after every one of them.
        taps = len(kinds) > 4 and followed - len(waits) > (total - len(kind)) / 2
        is_common = len({x.episode for x in waits}) >= (len(actions.bounds) - 1) / 4
        if waits and len(waits) >= _USUALLY * len(kind) and is_common and not taps:
            groups.append(waits)
    return groups


def _switches(actions: Table) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each choice, and each number that mostly lies at one of its limits as a 1 or a 2."""
    for column, values in enumerate(actions.values.T):
        if actions.is_choice[column]:
            yield column, values
            continue
        low, high = values.min(), values.max()
        margins = np.minimum(values - low, high - values)
        if np.mean(margins < _AT_LIMIT * (high - low)) >= _USUALLY:
            yield column, 1 + (values > (low + high) / 2)


def _counted(pauses: list[Stretch], actions: Table) -> list[list[Stretch]]:
    """Returns the waits if nearly all are equally long, as a script counts them out."""
    if not pauses:
        return []
    length, count = collections.Counter(x.length for x in pauses).most_common(1)[0]
    recurs = count >= _USUALLY * max(len(pauses), len(actions.bounds) - 1, 2)
    return [pauses] if recurs and length > 1 else []


def _at_turns(
    pauses: list[Stretch], observations: Table, actions: Table, window: int
) -> list[list[Stretch]]:
    """Returns the waits between two different motions, if nearly every episode has one."""
    table = observations if observations.span.any() else actions
    scale = np.where(table.span > 10 * table.noise, table.span, np.inf)
    turns = []
    for pause in pauses:
        first, end = table.bounds[pause.episode : pause.episode + 2]
        rows = max(pause.start - 2 * window, first), pause.start, pause.stop
        earlier, arrived, leaving, later = table.at(
            np.array([*rows, min(pause.stop + window, end - 1)])
        )
        before, after = (arrived - earlier) / scale, (later - leaving) / scale
        if before @ after <= _MAX_TURN_COSINE * np.linalg.norm(before) * np.linalg.norm(after):
            turns.append(pause)
    recurs = len({x.episode for x in turns}) >= _USUALLY * (len(table.bounds) - 1)
    return [turns] if turns and recurs else []
