"""Finds the steps that would teach a policy to wait for ever.

A step is idle if the action is held, and the observation is already what it will be when the
operator next acts. The same observation then carries two labels, "wait" and "go", and "wait" is
the commoner. Steps in which something is still changing, or which end because the world changed,
do not fit that rule and stay. So does the rest at an episode's end, which teaches a policy to stop.

Since the observation is the same on both sides of an idle stretch, the steps that meet once it is
dropped still form a true transition, and the actions around it a chunk that can be played.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tfgail.core.episode import Episode, rows
from tfgail.data.cleaning import needed_waits, pictures
from tfgail.data.cleaning.action_kinds import action_kinds
from tfgail.data.cleaning.needed_waits import Stretch
from tfgail.data.cleaning.report import Report
from tfgail.data.cleaning.signals import Table, runs_of, standardized

# A number is still while it stays within this fraction of its span, or within its noise.
_TOLERANCE, _NOISE_DEVIATIONS = 0.02, 7.0
# A number that has just been moving, such as a timer, has stopped only within this fraction.
_SETTLED = 0.002
# A number whose tolerance is over this fraction of its span cannot show that things are still.
_MAX_TELLING_TOLERANCE = 0.2
# An action whose successive values correlate this much trembles by at most this much of its span.
_MIN_PERSISTENCE, _MAX_TREMOR = 0.3, 0.15
# A pause lasts this many times as long as leaving the tolerance usually takes.
_SLOWDOWN, _MIN_STEPS = 8, 3
# Pauses are left alone while they are less than this fraction of the steps, or the second fraction
# for an operator who also waits at the start. One of this many times the shortest always goes.
_MIN_PAUSED, _MIN_PAUSED_IF_LATE, _LONG_PAUSE = 0.04, 0.01, 8
# After its final rest, an episode goes no farther than this fraction of a span.
_LAST_TWITCH = 0.1
_MIN_IDLE_CHOICE_SHARE, _NEARBY_STEPS = 0.1, 128
_KINDS = {
    "idle start": "at the start of {} are idle: the operator waits before moving",
    "pauses": "in {} are pauses, in which the operator and everything observed stand still",
    "hesitation": "in {} are spent hesitating before a command such as a gripper's",
}


def find_idle(
    episodes: Sequence[Episode], observations: Table, actions: Table
) -> tuple[list[Stretch], list[int]]:
    """Returns the stretches to drop, and the episodes in which nothing happens at all."""
    if not actions.columns or any(episode.stride > 1 for episode in episodes):
        return [], []
    state, action = _Stillness(observations), _Stillness(actions, are_actions=True)
    is_discrete = bool(actions.is_choice.all())
    has_pictures = pictures.has_pictures(episodes[0])
    window = _window(state if state.is_telling.any() else action)
    quiet = np.zeros(len(actions.values), bool)
    if window and (state.is_telling.any() or has_pictures):
        quiet = _spread(state.holds(window + 1) & action.holds(window), window)
    if is_discrete and observations.span.any() and not has_pictures:
        quiet |= (observations.values == np.roll(observations.values, -1, 0)).all(1)
    quiet &= (actions.steps_left > 0) & _is_resting(observations, action, quiet)

    shortest = 1 if is_discrete and not has_pictures else window or 1
    found, empty = [], []
    for start, stop in _holds(quiet, action):
        index = int(actions.episode_of[start])
        first, end = actions.bounds[index : index + 2].tolist()
        if stop == end - 1 and action.stays(stop - 1, end):
            empty += [index] * (start == first and state.stays(start, end))
            continue
        if not is_discrete and _is_final(state, action, stop, end):
            continue
        begin, stop = _idle_part(state, action, start, stop)
        if stop - begin >= (min(shortest, _MIN_STEPS) if start == first else shortest):
            found.append(Stretch(index, begin, stop, _kind(state, action, begin, stop, shortest)))

    found = needed_waits.without_needed(found, observations, actions, window or 1)

    def confirmed(stretches: Iterable[Stretch]) -> list[Stretch]:
        bounds = actions.bounds
        return [x for x in stretches if pictures.looks_still(episodes[x.episode], *x.steps(bounds))]

    # Frames are decoded only for stretches that matter, and those that remain must still matter.
    found = confirmed(_material(found, actions, window or _MIN_STEPS))
    found = _material(found, actions, window or _MIN_STEPS)
    if waiting := {x.episode for x in found if x.leading}:
        others = (index for index in range(len(episodes)) if index not in waiting)
        found += confirmed(filter(None, (_short_start(state, action, i) for i in others)))
        found.sort()
    # Doing nothing may be right, unless this operator is known to wait before starting.
    return found, [i for i in empty if waiting and _shows_nothing(episodes[i])]


def report_idle(
    stretches: Sequence[Stretch], empty: Sequence[int], bounds: np.ndarray, report: Report
) -> None:
    used = report.used
    for stretch in stretches:
        used[stretch.episode].idle.append(stretch.steps(bounds))
    for kind, text in _KINDS.items():
        if chosen := [x for x in stretches if x.kind == kind]:
            count = sum(x.length for x in chosen)
            episodes = {x.episode for x in chosen}
            is_flaw = kind != "hesitation"
            which = report.flag(episodes, kind) if is_flaw else f"{len(episodes):,} episodes"
            (report.findings if is_flaw else report.notes).append(
                f"{count:,} steps ({count / bounds[-1]:.1%}) {text.format(which)}. They would "
                "teach a policy to wait for ever, so training drops them. --keep idle keeps them."
            )
    if empty:
        report.findings.append(
            f"Training leaves out {report.flag(empty, 'all idle')}, in which every step is idle. "
            "--keep idle keeps them."
        )
        report.leave_out(empty)


def without_steps(episode: Episode, spans: Sequence[tuple[int, int]]) -> Episode:
    """Drops the steps. Their rewards go to the next step that stays, so the return is unchanged."""
    if not spans:
        return episode
    stays = np.ones(len(episode) + 1, bool)
    for start, stop in spans:
        stays[start:stop] = False
    kept, rewards = np.flatnonzero(stays[:-1]), episode.rewards
    # The observation is the same throughout a stretch, and a policy will start from the first.
    seen = np.concatenate([[0], np.flatnonzero(stays)[1:]])
    return dataclasses.replace(
        episode,
        observations=pictures.taken(episode.observations, seen),
        actions=rows(episode.actions, kept),
        rewards=None if rewards is None else np.add.reduceat(rewards, [0, *(kept[:-1] + 1)]),
    )


class _Stillness:
    """Says where a table's numbers stay put. Numbers that never change are left out."""

    def __init__(self, table: Table, *, are_actions: bool = False) -> None:
        self.table, moves = table, table.span > 0
        self.values, self.span = table.values[:, moves], table.span[moves]
        self.is_choice = table.is_choice[moves]
        is_flag = np.isin(self.values[table.sampled_rows()], (0, 1)).all(0)
        # Among measurements, a number with few values may be a sensor that flickers.
        self.is_exact = self.is_choice & (are_actions | is_flag | self.is_choice.all())
        self.noise = np.where(self.is_exact, 0, _NOISE_DEVIATIONS * table.noise[moves])
        if are_actions and len(steps := table.sampled_rows(1)):
            # A hand shakes more in motion than at rest. Only a column of pure noise keeps it all.
            pair = (standardized(self.values[x].astype(np.float64)) for x in (steps, steps + 1))
            persists = np.multiply(*pair).mean(0) > _MIN_PERSISTENCE
            self.noise = np.minimum(self.noise, np.where(persists, _MAX_TREMOR * self.span, np.inf))
        self.tolerance = np.where(self.is_exact, 0, np.maximum(_TOLERANCE * self.span, self.noise))
        self.is_telling = self.tolerance <= _MAX_TELLING_TOLERANCE * self.span

    def holds(self, length: int) -> np.ndarray:
        """Returns whether the `length` rows from each row on stay within the tolerance."""
        held = self.table.steps_left >= length - 1
        for column, tolerance in zip(self.values.T, self.tolerance, strict=True):
            low = high = np.ascontiguousarray(column)
            covered = 1
            while covered < length:
                shift = min(covered, length - covered)
                low, high = (
                    np.minimum(low, np.roll(low, -shift)),
                    np.maximum(high, np.roll(high, -shift)),
                )
                covered += shift
            held &= high - low <= tolerance
            if not held.any():
                break
        return held

    def stays(self, start: int, stop: int) -> bool:
        return bool((np.ptp(self.values[start:stop], axis=0) <= 2 * self.tolerance).all())


def _window(moving: _Stillness) -> int | None:
    """Returns the fewest steps that count as a pause, which follows the rate of the recording."""
    values, tolerance = moving.values[:, moving.is_telling], moving.tolerance[moving.is_telling]
    lag = 1
    while len(starts := moving.table.sampled_rows(lag)):
        farthest = (np.abs(values[starts + lag] - values[starts]) / (tolerance + 1e-30)).max(
            1, initial=0
        )
        # An upper quantile is the speed of real motion, even where most steps are idle.
        if (reach := np.quantile(farthest, 0.9)) > 1:
            return max(
                math.ceil(_SLOWDOWN * lag / min(reach, 2 if lag > 1 else math.inf)), _MIN_STEPS
            )
        lag *= 2
    return None


def _spread(starts: np.ndarray, length: int) -> np.ndarray:
    """Returns the rows that lie in a window of `length` rows from one of the `starts`."""
    counts = np.concatenate([np.zeros(length, np.int64), np.cumsum(starts)])
    return counts[length:] > counts[:-length]


def _is_resting(observations: Table, action: _Stillness, quiet: np.ndarray) -> np.ndarray:
    """Returns whether each action asks for nothing. A steady push against a wall is not idle."""
    resting = np.ones(len(quiet), bool)
    if not quiet.any():
        return resting
    if action.is_choice.all():
        _, kinds, counts = np.unique(
            action.values[quiet], axis=0, return_inverse=True, return_counts=True
        )
        resting[quiet] = counts[kinds.ravel()] >= _MIN_IDLE_CHOICE_SHARE * counts.max()
    kinds = action_kinds(observations, action.table)
    is_rate = np.array([kind.is_rate for kind in kinds], bool)[action.table.span > 0]
    is_rate &= ~action.is_choice & (action.values.min(0) < 0) & (action.values.max(0) > 0)
    return resting & (np.abs(action.values) <= 2 * action.tolerance)[:, is_rate].all(1)


def _holds(quiet: np.ndarray, action: _Stillness) -> Iterator[tuple[int, int]]:
    """Yields the runs of quiet steps, cut wherever the action jumps."""
    jumps = (np.abs(np.diff(action.values, axis=0)) > action.tolerance).any(1)
    cuts = np.union1d(action.table.bounds, np.flatnonzero(jumps) + 1)
    yield from runs_of(quiet, cuts)


def _idle_part(state: _Stillness, action: _Stillness, start: int, stop: int) -> tuple[int, int]:
    """Returns the part of a quiet run in which the observation is what the operator acts on."""
    end = stop + int(action.table.steps_left[stop])
    # If the observation changes under the same action, it was the world that ended the wait.
    moves = (np.abs(action.values[stop] - action.values[stop - 1]) > action.tolerance).any()
    if not moves and not _acts_first(state, action, stop, end):
        return stop, stop
    stop = _before_the_move(state, action, start, stop) if not moves else stop
    seen = state.values[start : stop + 1]
    # The first steps under a held action show the last of the motion before it.
    settled = min(_start_of_hold(action, start) + 2, stop)
    has_moved = np.ptp(state.values[settled : stop + 1], axis=0) > state.tolerance
    tolerance = np.where(has_moved, np.maximum(_SETTLED * state.span, state.noise), state.tolerance)
    differs = np.flatnonzero((np.abs(seen - seen[-1]) > tolerance).any(1))
    return start + (int(differs[-1]) + 1 if len(differs) else 0), stop


def _start_of_hold(action: _Stillness, row: int) -> int:
    first = max(int(action.table.bounds[action.table.episode_of[row]]), row - _NEARBY_STEPS)
    differs = (np.abs(action.values[first:row] - action.values[row]) > action.tolerance).any(1)
    return first + int(np.flatnonzero(differs).max(initial=-1)) + 1


def _acts_first(state: _Stillness, action: _Stillness, stop: int, end: int) -> bool:
    """Returns whether a gradual start is the operator's, and not a response to the world."""
    ahead = slice(stop, min(stop + _NEARBY_STEPS, end) + 1)
    acted = (np.abs(action.values[ahead] - action.values[stop - 1]) > action.tolerance).any(1)
    if not acted.any():
        return False
    change = np.abs(state.values[stop + acted.argmax()] - state.values[stop - 1])
    return bool((change <= np.maximum(3 * state.tolerance, _LAST_TWITCH * state.span)).all())


def _before_the_move(state: _Stillness, action: _Stillness, start: int, stop: int) -> int:
    """Returns the step at which a gradual start leaves the noise, so that the start is kept."""
    held = action.values[start:stop]
    deviations = np.abs(held - np.median(held, axis=0))
    tolerance = np.maximum(_SETTLED * action.span, 4.5 * np.median(deviations, axis=0))
    calm = np.flatnonzero((deviations <= tolerance).all(1))
    return start + int(calm[-1]) + 1 if len(calm) else stop


def _short_start(state: _Stillness, action: _Stillness, episode: int) -> Stretch | None:
    """Returns an idle start that is too short to stand out, but for the other episodes' ones."""
    first, end = action.table.bounds[episode : episode + 2].tolist()
    changes = np.abs(action.values[first:end] - action.values[first]) > action.tolerance
    stop = first + int(changes.any(1).argmax())
    if stop - first < 2 or np.ptp(action.values[first:stop], axis=0).any():
        return None
    start, stop = _idle_part(state, action, first, stop)
    return Stretch(episode, start, stop, "idle start") if stop > start else None


def _is_final(state: _Stillness, action: _Stillness, stop: int, end: int) -> bool:
    """Returns whether nothing but a twitch follows."""
    return all(
        (
            np.abs(x.values[stop:end] - x.values[stop - 1]).max(0)
            <= np.maximum(_LAST_TWITCH * x.span, 2 * x.tolerance)
        )[x.is_choice | (x is state) | (not state.is_telling.any())].all()
        for x in (state, action)
    )


def _kind(state: _Stillness, action: _Stillness, start: int, stop: int, window: int) -> str:
    episode = action.table.episode_of[start]
    first, end = action.table.bounds[episode : episode + 2]
    if action.stays(first, stop):
        return "idle start"
    ahead = action.values[stop : min(start + 2 * _LONG_PAUSE * window, end)]
    switches = np.flatnonzero((ahead != action.values[stop - 1])[:, action.is_choice].any(1))
    if action.is_choice.all() or not len(switches):
        return "pauses"
    moved = np.ptp(state.values[stop : stop + switches[0] + 1], axis=0)
    is_near = moved <= np.maximum(_LAST_TWITCH * state.span, 2 * state.tolerance)
    return "hesitation" if is_near.all() else "pauses"


def _material(found: list[Stretch], actions: Table, window: int) -> list[Stretch]:
    """Returns the stretches of each kind that is common or long enough to change a policy."""
    chosen: list[Stretch] = []
    for kind in _KINDS:
        stretches = [x for x in found if x.kind == kind]
        episodes, steps = len(actions.bounds) - 1, len(actions.values)
        share = _MIN_PAUSED_IF_LATE if any(x.leading for x in chosen) else _MIN_PAUSED
        enough = episodes if kind == "idle start" else share * steps
        is_common = sum(x.length for x in stretches) >= enough
        chosen += [x for x in stretches if is_common or x.length >= _LONG_PAUSE * window]
    return sorted(chosen)


def _shows_nothing(episode: Episode) -> bool:
    return pictures.looks_still(episode, 0, len(episode) - 1)
