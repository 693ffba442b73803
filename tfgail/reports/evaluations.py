"""The results of `tfgail eval` that a run folder keeps for its report, and their wording."""

import hashlib
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError
from tfgail.reports.markup import number
from tfgail.runtime import access, authorship, files

NAME = "evaluations.json"
FORMAT_VERSION = 1
COLUMNS = ("Task", "Options", "Episodes", "Return", "Success", "Alarms")
# An evaluation that agrees with an earlier one in these is a repeat of it, and replaces it.
_IDENTITY = ("policy", "env", "options", "episodes")


def add(run: Path, metrics: dict[str, Any], options: dict[str, Any]) -> None:
    """Stores the metrics of the run's present policy, with the flags that they were measured by."""
    path = run / NAME
    authorship.check_replaceable(path, _is_ours, "keep the results with --json")
    stored = authorship.json_object(path)
    if stored.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer tfgail, so it is left as it is.")
    entry = {"policy": _policy_digest(run), "options": options, **metrics}
    kept = [x for x in stored.get("evaluations", ()) if any(x[k] != entry[k] for k in _IDENTITY)]
    content = {"format_version": FORMAT_VERSION, "evaluations": [*kept, entry]}
    files.write_json(path, content, access.mask_for(path, [run / "run.json"]))


def rows(run: Path) -> list[list[str]]:
    """Returns the cells under `COLUMNS`, less the evaluations of policies that were replaced."""
    stored = authorship.json_object(run / NAME)
    if not _is_ours(run / NAME) or stored["format_version"] > FORMAT_VERSION:
        return []
    digest = _policy_digest(run)
    return [
        [
            str(x["env"]),
            " ".join(f"--{name} {value}" for name, value in x["options"].items()),
            str(x["episodes"]),
            number(x["return_mean"]),
            number(None) if x["success_rate"] is None else f"{x['success_rate']:.1%}",
            alarm_text(x) or number(None),
        ]
        for x in stored["evaluations"]
        if x["policy"] == digest
    ]


def alarm_text(metrics: dict[str, Any]) -> str | None:
    """Says in which episodes the alarm went off, or returns None if it was not watched."""
    if not (alarms := metrics.get("alarms")):
        return None
    count, failures = metrics["episodes"], alarms["failures"]
    if not alarms["episodes"]:
        missed = f", of which {failures} failed" if failures else ""
        return f"in none of the {count} episodes{missed}"
    when = f"typically from step {alarms['median_step']:.0f}"
    if failures is None:
        text = f"in {alarms['episodes']} of {count} episodes, {when}"
        if alarms["return_without"] is None:
            return text
        returns = number(alarms["return_with"]), number(alarms["return_without"])
        return f"{text}; their mean return is {returns[0]}, and the others' is {returns[1]}"
    text = (
        f"in {alarms['in_failures']} of {failures} failed episodes and {alarms['in_successes']} of "
        f"{count - failures} successful ones, {when}"
    )
    accuracy = alarms["balanced_accuracy"]
    return text if accuracy is None else f"{text} (balanced accuracy {accuracy:.2f})"


def _is_ours(path: Path) -> bool:
    return authorship.json_object(path).keys() == {"format_version", "evaluations"}


def _policy_digest(run: Path) -> str:
    """The index holds a checksum of each of the export's variables."""
    index = run / "policy/variables/variables.index"
    return hashlib.sha256(index.read_bytes() if index.exists() else b"").hexdigest()
