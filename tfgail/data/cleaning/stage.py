"""Cleans demonstrations for training, and says what it did and what only the user can mend."""

from typing import NamedTuple

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.errors import chosen, notice
from tfgail.data.cleaning import idle, outcomes
from tfgail.data.cleaning.report import Report
from tfgail.data.cleaning.signals import table_of
from tfgail.data.names import printable
from tfgail.data.terminations import relabel_time_limits

STEPS = ("failed", "zeros", "glitches", "idle", "angles", "pulses")


class Cleaned(NamedTuple):
    """The demonstrations to train on, and the report about those that were read."""

    demonstrations: Demonstrations
    report: Report

    def announced(self) -> Demonstrations:
        """Logs a line for each finding and each note, and returns the demonstrations."""
        for line in (*self.report.findings, *self.report.notes):
            notice(printable(line))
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
        ask: Whether a question that only the user can answer is an error. Otherwise it is a finding.

    Raises:
        UserError: `--keep` or `--exclude` is wrong, or most episodes are marked as failed.
    """
    metadata, report = metadata_of(demonstrations), Report(demonstrations.episodes)
    kept = {chosen("--keep", name, ("all", *STEPS)) for name in metadata.keep}
    steps = set() if "all" in kept else set(STEPS) - kept
    report.findings += metadata.findings
    outcomes.leave_out_excluded(metadata.exclude, report)
    if "failed" in steps:
        outcomes.leave_out_failed(report, ask=ask)
    if metadata.exclude or len(report.used) < len(demonstrations):
        # The time limit shows in the episodes that failed, too.
        demonstrations = relabel_time_limits(demonstrations, time_limit)
        episodes = [demonstrations.episodes[row.index] for row in report.used]
        demonstrations = with_episodes(demonstrations, episodes, exclude=())
    if "idle" in steps:
        observations, actions = (table_of(demonstrations, x) for x in ("observations", "actions"))
        stretches, empty = idle.find_idle(demonstrations.episodes, observations, actions)
        if stretches:
            rows = report.used
            idle.report_idle(stretches, empty, actions.bounds, report)
            pairs = zip(relabel_time_limits(demonstrations, time_limit).episodes, rows, strict=True)
            episodes = [idle.without_steps(episode, row.idle) for episode, row in pairs if row.used]
            demonstrations = with_episodes(demonstrations, episodes, time_limit=0)
    return Cleaned(demonstrations, report)
