"""The folder that a run writes to."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core import files
from tfgail.core.errors import UserError

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.policy = root / "policy"
        self.reward = root / "reward"
        self.checkpoints = root / "checkpoints"
        self.events = root / "tensorboard"
        self._settings = root / "run.json"
        self._summary = root / "summary.json"

    @contextlib.contextmanager
    def claim(self, settings: dict[str, Any]) -> Iterator[None]:
        """Holds the folder for one process, if it is new or was started with these `settings`."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / ".lock").open("w")
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.root}: {error.strerror}. Choose another --root_dir."
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another run is using {self.root}. Wait for it, or choose another --root_dir."
                ) from None
            self._check(settings)
            files.write_json(
                self._settings, {"format_version": FORMAT_VERSION, "settings": settings}
            )
            yield

    def read_summary(self) -> dict[str, Any] | None:
        return _read(self._summary) if self._summary.exists() else None

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        summary = {"format_version": FORMAT_VERSION, **summary}
        files.write_json(self._summary, summary)
        return summary

    def write_config(self, text: str) -> None:
        files.write_text(self.root / "operative_config.gin", text)

    def _check(self, settings: dict[str, Any]) -> None:
        results = [path for path in (self.policy, self._summary) if path.exists()]
        if not results and not any(self.checkpoints.glob("step-*")):
            return
        if not self._settings.exists():
            raise UserError(
                f"{self.root} holds files that a run would replace, and is not a tfgail run. "
                "Choose another --root_dir."
            )
        before = _read(self._settings)["settings"]
        changes = [
            f"  {name}: {before.get(name, 'unset')} then, {settings.get(name, 'unset')} now"
            for name in sorted(before.keys() | settings.keys())
            if before.get(name) != settings.get(name)
        ]
        if changes:
            raise UserError(
                f"{self.root} holds a run with other settings. Repeat them to resume it, or "
                "choose another --root_dir.\n" + "\n".join(changes)
            )


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Choose another --root_dir.") from error
    if newer:
        raise UserError(f"{path} was written by a newer tfgail. Upgrade to open it.")
    return content
