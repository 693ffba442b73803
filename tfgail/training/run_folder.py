"""The folder that a run writes to."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfgail.core.errors import UserError, notice
from tfgail.reports.record import RunRecord
from tfgail.runtime import files
from tfgail.runtime.locks import locked

FORMAT_VERSION = 1


class Settings(NamedTuple):
    """The settings that must match for a run to resume from a folder.

    Attributes:
        settings: Each setting's value, as text.
        given: The names of those that were set explicitly.
    """

    settings: dict[str, Any]
    given: list[str]


class RunFolder:
    """The paths in a run folder, and the reading and writing of its JSON files.

    Args:
        root: The folder, which need not exist yet.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.policy = root / "policy"
        self.checkpoints = root / "checkpoints"
        self.events = root / "tensorboard"
        self.report = root / "report.html"
        self.animation = root / "animation.gif"
        self._details = root / "report.json"
        self._settings = root / "run.json"
        self._summary = root / "summary.json"

    @contextlib.contextmanager
    def claim(
        self, settings: Settings, command: str | None = None, *, allow_changes: bool = False
    ) -> Iterator[Callable[[str], None]]:
        """Locks the folder, after checking that it is new or was started with these `settings`.

        It yields a function that records the settings, and takes the text of operative_config.gin.
        """
        with locked(self.root):
            self._check(settings, allow_changes)
            for folder in (self.root, self.checkpoints):
                files.remove_drafts(folder)

            def begin(operative_config: str) -> None:
                record = {"command": command, "settings": settings.settings}
                files.write_json(self._settings, {"format_version": FORMAT_VERSION, **record})
                files.write_text(self.root / "operative_config.gin", operative_config)

            yield begin

    def record(self, summary: dict[str, Any] | None = None) -> RunRecord:
        """Returns the data for this run's report. `summary` defaults to the one on disk."""
        summary = summary or self.read_summary()
        if summary is None or not self._settings.exists():
            raise UserError(f"{self.root} is not the folder of a run that has exported a policy.")
        run = _read(self._settings)
        return RunRecord(
            self.root,
            run["command"],
            run["settings"],
            summary,
            _read(self._details) if self._details.exists() else {},
            self.animation.read_bytes() if self.animation.exists() else None,
        )

    def write_details(self, details: dict[str, Any]) -> None:
        files.write_text(self._details, json.dumps({"format_version": FORMAT_VERSION, **details}))

    def read_summary(self) -> dict[str, Any] | None:
        return _read(self._summary) if self._summary.exists() else None

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        summary = {"format_version": FORMAT_VERSION, **summary}
        files.write_json(self._summary, summary)
        return summary

    def _check(self, settings: Settings, allow_changes: bool) -> None:
        results = [path for path in (self.policy, self._summary) if path.exists()]
        if not results and not any(self.checkpoints.glob("step-*")):
            return
        if not self._settings.exists():
            raise UserError(
                f"{self.root} holds files that a run would replace, and is not a tfgail run. "
                "Choose another --root_dir."
            )
        before, now = _read(self._settings)["settings"], settings.settings
        # Overlays also bind classes that the run never builds, which operative_config.gin omits.
        in_use = {name.rpartition(".")[0] for name in now}
        before = {name: x for name, x in before.items() if name.rpartition(".")[0] in in_use}
        # A setting that did not exist then, and is left at its default, changes nothing.
        changes = "".join(
            f"\n  {name}: {before.get(name, 'unset')} then, {now.get(name, 'unset')} now"
            for name in sorted(before.keys() | set(settings.given))
            if before.get(name) != now.get(name)
        )
        if changes and not allow_changes:
            raise UserError(
                f"{self.root} holds a run with other settings. Repeat them to resume it, choose "
                f"another --root_dir, or add --allow_changes.{changes}"
            )
        if changes:
            notice(f"Continuing with other settings:{changes}")


def _read(path: Path) -> dict[str, Any]:
    return files.read_json(path, FORMAT_VERSION)
