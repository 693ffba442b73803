"""The folder that a run writes to."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError, notice
from tfgail.reports.record import RunRecord
from tfgail.runtime import files
from tfgail.runtime.locks import locked

# The version of summary.json and report.json.
FORMAT_VERSION = 1
# The version of run.json. From 2, the hash covers images, and the held-out split is by episode.
RECORD_VERSION = 2
_SUMMARY_KEYS = {
    *("finished", "env", "seed", "env_steps", "train_steps", "evaluation_steps", "stopped_early"),
    *("step_limit", "selected_step", "selected_by", "episodes", "return_mean", "return_std"),
    *("return_interval", "length_mean", "success_rate", "success_interval", "expert_return"),
    *("expert_length", "held_out_error", "training_error", "nonfinite_gradients", "wall_seconds"),
    *("seconds", "history"),
}


class RunFolder:
    """The paths in a run folder, and the reading and writing of its JSON files.

    Args:
        root: The folder, which need not exist yet.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.policy = root / "policy"
        self.clone = root / "clone"
        self.checkpoints = root / "checkpoints"
        self.events = root / "tensorboard"
        self.report = root / "report.html"
        self.animation = root / "animation.gif"
        self.operative_config = root / "operative_config.gin"
        self.training_data = root / "training_data.npz"
        self._details = root / "report.json"
        self._record = root / "run.json"
        self._summary = root / "summary.json"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder, after checking that it is new or a run's."""
        with locked(self.root):
            if self._has_results and not self._record.exists():
                raise UserError(
                    f"{self.root} holds files that a run would replace, and is not a tfgail run. "
                    "Choose another --root_dir."
                )
            for folder in (self.root, self.checkpoints):
                files.remove_drafts(folder)
            yield

    @property
    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

    @property
    def _has_results(self) -> bool:
        return self.policy.exists() or self._summary.exists() or self.has_checkpoint

    def read_record(self) -> dict[str, Any] | None:
        """Returns the content of run.json, or None if no run has stored any progress here."""
        if not (self._has_results and self._record.exists()):
            return None
        record = files.read_json(self._record, RECORD_VERSION)
        if not isinstance(record.get("settings"), dict):
            raise UserError(f"{self._record} is damaged. Choose another --root_dir.")
        return record

    @property
    def has_seeded_split(self) -> bool:
        """Whether release 0.1.0 started the run, which then keeps that release's held-out split."""
        record = self.read_record()
        return record is not None and record.get("held_out_split", "seeded") == "seeded"

    def write_record(
        self, settings: dict[str, Any], operative_config: str, command: str | None
    ) -> None:
        """Writes run.json and operative_config.gin."""
        record = {
            "format_version": RECORD_VERSION,
            "command": command,
            "directory": os.getcwd(),
            "held_out_split": "seeded" if self.has_seeded_split else "by_episode",
            "settings": settings,
        }
        files.write_json(self._record, record)
        files.write_text(self.operative_config, operative_config)

    def record(self, summary: dict[str, Any] | None = None) -> RunRecord:
        """Returns the data for this run's report. `summary` defaults to the one on disk."""
        summary = summary or self.require_summary()
        run = files.read_json(self._record, RECORD_VERSION)
        return RunRecord(
            self.root,
            run.get("command"),
            run["settings"],
            summary,
            self.read_details() or self._details_from_checkpoint(),
            self.animation.read_bytes() if self.animation.exists() else None,
        )

    def read_details(self) -> dict[str, Any] | None:
        """Returns the content of report.json, or None if it is missing or damaged."""
        return _read_whole(self._details, {"curves"})

    def write_details(self, details: dict[str, Any]) -> None:
        files.write_text(self._details, json.dumps({"format_version": FORMAT_VERSION, **details}))

    def read_summary(self) -> dict[str, Any] | None:
        """Returns the content of summary.json, or None if it is missing or damaged."""
        return _read_whole(self._summary, _SUMMARY_KEYS)

    def require_summary(self) -> dict[str, Any]:
        """Returns the content of summary.json, or raises a `UserError` that says how to get it."""
        if not (self._record.exists() and (self._summary.exists() or self.policy.exists())):
            raise UserError(f"{self.root} is not the folder of a run that has exported a policy.")
        if (summary := self.read_summary()) is None:
            raise UserError(
                f"{self._summary} is missing or damaged. The command that trained the run rebuilds "
                "it from the last checkpoint."
            )
        return summary

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Writes summary.json, and returns its content as a reader would get it."""
        summary = {"format_version": FORMAT_VERSION, **summary}
        files.write_json(self._summary, summary)
        return json.loads(json.dumps(summary))

    def _details_from_checkpoint(self) -> dict[str, Any]:
        notice(
            f"{self._details} is missing or damaged, so the report lacks the states and actions. "
            "The command that trained the run rebuilds it."
        )
        for path in sorted(self.checkpoints.glob("step-*/state.json"), reverse=True):
            with contextlib.suppress(ValueError, KeyError):
                return {"curves": json.loads(path.read_bytes())["curves"]}
        return {}


def _read_whole(path: Path, keys: set[str]) -> dict[str, Any] | None:
    """Returns a file's content if it has all `keys`. Only a newer format is refused."""
    try:
        content = files.read_json(path, FORMAT_VERSION)
    except (FileNotFoundError, files.DamagedFileError):
        return None
    return content if keys <= content.keys() else None
