"""Leaves out the episodes that the user excludes, and those that the recording marks as failed."""

from collections.abc import Sequence

from tfgail.core.errors import UserError
from tfgail.data.cleaning.report import Report


def leave_out_excluded(numbers: Sequence[int], report: Report) -> None:
    if not numbers:
        return
    count = len(report.rows)
    if max(numbers) >= count:
        raise UserError(
            f"--exclude names episode {max(numbers)}, and the {count:,} episodes are numbered from "
            f"0 to {count - 1}. 'tfgail demos inspect' lists them."
        )
    if len(numbers) == count:
        raise UserError("--exclude names every episode, so none is left.")
    report.notes.append(f"--exclude leaves out {report.flag(numbers, 'excluded')}.")
    report.leave_out(numbers)


def leave_out_failed(report: Report, *, ask: bool) -> None:
    """Where most failed, the mark may mean something else, so only the user can decide."""
    used = report.used
    failed = [index for index, row in enumerate(used) if row.success is False]
    if not failed:
        return
    which = report.flag(failed, "failed")
    counted = f"The recording marks {len(failed):,} of {len(used):,} episodes as failed"
    if 2 * len(failed) <= len(used):
        report.findings.append(
            f"{counted}, so training leaves out {which}. --keep failed keeps them."
        )
        report.leave_out(failed)
        return
    question = f"{counted}. If that mark is wrong or was never set, give --keep failed."
    if len(failed) < len(used):
        question += f" To train on the others alone, give {report.exclusion(failed)}."
    if ask:
        raise UserError(question)
    report.findings.append(f"{question} Until then, training refuses them.")
