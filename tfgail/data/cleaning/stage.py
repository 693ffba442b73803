"""Cleans demonstrations for training, and says what it did and what only the user can mend."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfgail.core.angles import Angle
from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Episode
from tfgail.core.errors import chosen, notice, one_line
from tfgail.data.cleaning import angles, glitches, idle, outcomes, units
from tfgail.data.cleaning.cameras import camera_findings
from tfgail.data.cleaning.pulses import find_pulses
from tfgail.data.cleaning.report import Report
from tfgail.data.cleaning.signals import Table, names, new_table
from tfgail.data.cleaning.timing import timing_finding
from tfgail.data.cleaning.zeros import find_zero_targets
from tfgail.data.terminations import relabel_time_limits

STEPS = ("failed", "zeros", "glitches", "idle", "angles", "pulses")
_FIELDS = ("observations", "actions")


class Cleaned(NamedTuple):
    """The demonstrations to train on, and the report about those that were read."""

    demonstrations: Demonstrations
    report: Report

    def announced(self) -> Demonstrations:
        """Logs a line for each finding and each note, and returns the demonstrations."""
        logged = metadata_of(self.demonstrations).findings  # The loader has said those.
        for line in (*self.report.findings, *self.report.notes):
            if line not in logged:
                notice(one_line(line))
        return self.demonstrations


def clean(
    demonstrations: Demonstrations, time_limit: int | None = None, *, ask: bool = True
) -> Cleaned:
    """Applies `--exclude`, and each step of cleaning that `--keep` does not name.

    The given arrays are never changed, and episodes with nothing wrong are passed on as they are.

    Args:
        demonstrations: All the episodes that were read, in their order.
        time_limit: The environment's time limit. An episode's end is judged by its recorded length,
            so that is done before any step is dropped.
        ask: Whether a question for the user is an error. Otherwise it is a finding.

    Raises:
        UserError: `--keep` or `--exclude` is wrong, or most episodes are marked as failed.
    """
    steps, stage = steps_of(demonstrations), _Stage(demonstrations, time_limit)
    outcomes.leave_out_excluded(metadata_of(demonstrations).exclude, stage.report)
    if "failed" in steps:
        outcomes.leave_out_failed(stage.report, ask=ask)
    stage.update()
    # The other steps would take the smaller units for stillness, or the larger for glitches.
    if stage.check_units():
        steps -= {"zeros", "glitches", "idle"}
    if "zeros" in steps:
        stage.mend_zero_targets()
    if "glitches" in steps:
        stage.mend_glitches()
    stage.check_logging()
    if "idle" in steps:
        stage.drop_idle_steps()
    if "angles" in steps:
        stage.mark_angles()
    if "pulses" in steps:
        stage.note_pulses()
    return Cleaned(stage.with_shares_of(demonstrations), stage.report)


def without_excluded(demonstrations: Demonstrations) -> Demonstrations:
    """Applies `--exclude` alone, and leaves the other episodes exactly as they were read."""
    report = Report(demonstrations.episodes)
    steps_of(demonstrations)
    outcomes.leave_out_excluded(metadata_of(demonstrations).exclude, report)
    kept = (demonstrations.episodes[row.index] for row in report.used)
    return Cleaned(with_episodes(demonstrations, kept, exclude=()), report).announced()


def with_angles(episodes: Demonstrations) -> Demonstrations:
    """Returns episodes that need no cleaning, such as a policy's own, with their angles marked."""
    stage = _Stage(episodes, None)
    stage.update()
    if "angles" in steps_of(episodes):
        stage.mark_angles()
    return stage.demonstrations


def steps_of(demonstrations: Demonstrations) -> set[str]:
    """Returns the steps of cleaning that `--keep` has not turned off."""
    kept = {chosen("--keep", name, ("all", *STEPS)) for name in metadata_of(demonstrations).keep}
    return set() if "all" in kept else set(STEPS) - kept


class _Stage:
    """The episodes that are still in use, with their tables, in which angles are unwrapped."""

    def __init__(self, demonstrations: Demonstrations, time_limit: int | None) -> None:
        self.demonstrations, self._time_limit = demonstrations, time_limit
        self.report = Report(demonstrations.episodes)
        self.report.findings += metadata_of(demonstrations).findings
        self._rows = self.report.used
        self._tables: dict[str, Table] = {}
        self._angles: dict[str, dict[int, Angle]] = {}

    @property
    def tables(self) -> tuple[Table, Table]:
        return self._tables["observations"], self._tables["actions"]

    def update(self, episodes: Sequence[Episode] | None = None, **metadata: Any) -> None:
        """Takes any changed episodes, and drops those that the report has left out."""
        if episodes is None and len(self._rows) > len(self.report.used):
            episodes = self._with_ends_judged()
        if episodes is not None:
            pairs = [(x, row) for x, row in zip(episodes, self._rows, strict=True) if row.used]
            # Later messages must not call an episode by its new place.
            kept = (
                x if x.name or row.index == place else dataclasses.replace(x, name=str(row.index))
                for place, (x, row) in enumerate(pairs)
            )
            self.demonstrations = with_episodes(self.demonstrations, kept, exclude=(), **metadata)
            self._rows, self._tables = self.report.used, {}
        for field in () if self._tables else _FIELDS:
            # The caller may have changed its arrays since an earlier run, so nothing is shared.
            table = new_table(self.demonstrations, field)
            if field == "actions":  # Unwrapping may turn a zero into a whole period.
                self._is_zero = table.values == 0
            self._angles[field] = angles.find_angles(table, field)
            self._tables[field] = angles.unwrapped(table, self._angles[field])

    def check_units(self) -> bool:
        """Reports episodes that are in other units than the rest, and returns whether any are."""
        sources = self._sources()
        observations, actions = (table.thinned() for table in self.tables)
        values = np.hstack([observations.values, actions.values])
        table = Table(values, observations.columns + actions.columns, actions.bounds)
        if not (found := units.find_mismatch(table, list(sources.values()))):
            return False
        which = self.report.flag(found.episodes, "other units")
        which += "".join(f" ({x})" for x, own in sources.items() if own == found.episodes)
        self.report.findings.append(
            f"The recordings seem to be in different units: in {which}, "
            f"{names(table, found.columns)} are about {max(found.ratio, 1 / found.ratio):,.0f} "
            f"times {'larger' if found.ratio > 1 else 'smaller'} than in the others{found.cause}. "
            "One policy cannot serve both. Convert them to one unit, or leave those out with "
            f"{self.report.exclusion(found.episodes)}."
        )
        return True

    def mend_zero_targets(self) -> None:
        lost, dropouts = find_zero_targets(*self.tables, self._is_zero)
        dropouts[np.isin(self.tables[1].episode_of, lost)] = False
        self._mend("actions", dropouts, "zeros", "position targets that were logged as zero")
        self._leave_out(
            lost,
            "zero targets",
            "the position targets were logged as zeros while the state is elsewhere, as when a "
            "leader arm is unplugged. --keep zeros keeps them.",
        )

    def mend_glitches(self) -> None:
        for field in _FIELDS:
            wrong = glitches.find_glitches(table := self._tables[field])
            lost = glitches.beyond_mending(wrong, table)
            shown = names(table, np.flatnonzero(wrong[np.isin(table.episode_of, lost)].any(0)))
            wrong[np.isin(table.episode_of, lost)] = False
            self._mend(field, wrong, "glitches", "impossible readings")
            self._leave_out(
                lost,
                "impossible readings",
                f"{shown} hold too many impossible readings to mend. --keep glitches keeps them.",
            )

    def check_logging(self) -> None:
        """Reports actions that are out of step with their observations, and dead cameras."""
        episodes, (observations, actions) = self.demonstrations.episodes, self.tables
        if all(episode.stride == 1 for episode in episodes):
            sources = self._sources()
            for name, own in sources.items() if len(sources) > 1 else [("", range(len(episodes)))]:
                rows = np.isin(actions.episode_of, own)
                if finding := timing_finding(observations, actions, rows):
                    which = self.report.flag(own, finding.flag)
                    where = f"{which} ({name})" if name else which
                    self.report.findings.append(f"In {where}, {finding.text}")
        motion = observations if observations.span.any() else actions
        self.report.findings += camera_findings(episodes, motion, self.report)

    def drop_idle_steps(self) -> None:
        stretches, empty = idle.find_idle(self.demonstrations.episodes, *self.tables)
        if stretches:
            idle.report_idle(stretches, empty, self.tables[1].bounds, self.report)
            pairs = zip(self._with_ends_judged(), self._rows, strict=True)
            # Their lengths no longer say anything about a time limit.
            self.update([idle.without_steps(x, row.idle) for x, row in pairs], time_limit=0)

    def mark_angles(self) -> None:
        if found := tuple(x for field in _FIELDS for x in self._angles[field].values()):
            episodes = self.demonstrations.episodes
            self.demonstrations = with_episodes(self.demonstrations, episodes, angles=found)
            for field in _FIELDS:
                self.report.notes += angles.describe(self._tables[field], self._angles[field])

    def note_pulses(self) -> None:
        if found := find_pulses(*self.tables):
            self.report.notes.append(
                f"Rare pulses or switches: {names(self.tables[1], [x.column for x in found])}. "
                "Cloning counts their steps many times. --keep pulses counts them once."
            )

    def with_shares_of(self, recorded: Demonstrations) -> Demonstrations:
        """Returns the result, weighted so that each source keeps its share of the samples."""
        episodes = list(self.demonstrations.episodes)
        is_weighted = any(episode.weight != 1 for episode in episodes)
        if not is_weighted or self.demonstrations.num_steps == recorded.num_steps:
            return self.demonstrations
        start = 0
        for (_, count), own in zip(
            metadata_of(recorded).sources, self._sources().values(), strict=False
        ):
            before = sum(map(len, recorded.episodes[start : (start := start + count)]))
            after = sum(len(episodes[index]) for index in own)
            for index in own:
                weight = episodes[index].weight * before / after
                episodes[index] = dataclasses.replace(episodes[index], weight=weight)
        return with_episodes(self.demonstrations, episodes)

    def _with_ends_judged(self) -> Sequence[Episode]:
        return relabel_time_limits(self.demonstrations, self._time_limit).episodes

    def _sources(self) -> dict[str, list[int]]:
        """Returns each source's episodes among those in use."""
        sources = metadata_of(self.demonstrations).sources
        bounds = np.cumsum([0, *(count for _, count in sources)])
        if len(sources) < 2 or bounds[-1] != len(self.report.rows):
            return {}
        numbers = np.array([row.index for row in self._rows])
        return {
            name: np.flatnonzero((numbers >= start) & (numbers < stop)).tolist()
            for (name, _), (start, stop) in zip(sources, itertools.pairwise(bounds), strict=True)
        }

    def _mend(self, field: str, wrong: np.ndarray, step: str, what: str) -> None:
        if not wrong.any():
            return
        table, (row, column) = self._tables[field], np.argwhere(wrong)[0]
        episode = table.episode_of[row]
        example = (
            f"{table.columns[column].name} at step {row - table.bounds[episode]} of episode "
            f"{self._rows[episode].index}"
        )
        example += f" is {table.values[row, column]:.6g}" if step == "glitches" else ""
        which = self.report.flag(table.episode_of[wrong.any(1)].tolist(), what.split(" that")[0])
        self.report.findings.append(
            f"The {field} of {which} hold {what} ({wrong.sum():,} in all; {example}). Training "
            f"fills them in from the steps around them. --keep {step} keeps them."
        )
        episodes = self.demonstrations.episodes
        self.update(glitches.mended(episodes, field, table, wrong, self._angles[field]))

    def _leave_out(self, episodes: Iterable[int], flag: str, reason: str) -> None:
        episodes = list(episodes)
        if not episodes:
            return
        which = self.report.flag(episodes, flag)
        if len(episodes) == len(self._rows):
            self.report.findings.append(f"In every episode, {reason.partition(' --keep')[0]}")
            return
        self.report.findings.append(f"Training leaves out {which}, in which {reason}")
        self.report.leave_out(episodes)
        self.update()
