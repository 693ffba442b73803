"""The folder that a run writes to."""

import base64
import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError, notice
from tfgail.core.version import __version__
from tfgail.reports.record import RunRecord
from tfgail.runtime import access, authorship, files
from tfgail.runtime.locks import locked
from tfgail.training import training_data

# The version of summary.json and report.json.
FORMAT_VERSION = 1
# The version of run.json. From 2, the hash covers images, and the held-out split is by episode.
# From 3, it holds the task, and names the release whose defaults the run keeps.
RECORD_VERSION = 3
# The releases that wrote versions 1 and 2. Both call themselves 0.1.0.
FIRST_RELEASE, SECOND_RELEASE = "0.1.0", "0.1.0-9f9f9f4"
OPERATIVE_CONFIG = "operative_config.gin"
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

    Attributes:
        sources: The demonstrations and gin files of the run. Nobody who cannot read them may read
            its files, other than the exports and the summary.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.sources: Sequence[Any] = ()
        self.policy = root / "policy"
        self.clone = root / "clone"
        self.checkpoints = root / "checkpoints"
        self.events = root / "tensorboard"
        self.report = root / "report.html"
        self.animation = root / "animation.gif"
        self.operative_config = root / OPERATIVE_CONFIG
        self.training_data = root / "training_data.npz"
        self._details = root / "report.json"
        self._record = root / "run.json"
        self._summary = root / "summary.json"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Locks the folder, after checking that a run would replace nothing but its own files."""
        self._check_names()
        with locked(self.root):
            for folder in (self.root, self.checkpoints):
                files.remove_drafts(folder)
            yield

    def _check_names(self) -> None:
        cure = "choose another --root_dir"
        if (self.root / ".lock").is_symlink():
            raise UserError(f"{self.root / '.lock'} is a link. Delete it, or {cure}.")
        authorship.check_replaceable(self.root / ".lock", lambda _: False, cure)
        if self.is_run:
            authorship.check_replaceable(self.report, authorship.is_page, cure)
            authorship.check_replaceable(self.training_data, training_data.is_copy, cure)
            authorship.check_replaceable(self.animation, self._is_animation, cure)
            for path in (self._summary, self._details):
                authorship.check_replaceable(path, _is_result, cure)
            return
        paths = [
            *(self._record, self._summary, self._details, self.report, self.animation),
            *(self.operative_config, self.training_data, self.policy, self.clone),
            *self.checkpoints.glob("step-*"),
        ]
        paths += [x for x in (self.checkpoints, self.events) if not x.is_dir()]
        if self._record.exists() and self.has_checkpoint:
            raise files.DamagedFileError(f"{self._record} is damaged. Choose another --root_dir.")
        if taken := [str(x.relative_to(self.root)) for x in paths if os.path.lexists(x)]:
            raise UserError(
                f"{self.root} holds files that a run would replace ({', '.join(taken)}), and is "
                "not a tfgail run. Choose another --root_dir."
            )

    def _is_animation(self, path: Path) -> bool:
        """A finished run's animation is the one that its report shows."""
        page = self.report.read_bytes() if self.report.exists() else b""
        if b"</html>" not in page or not (self.read_summary() or {}).get("finished"):
            return True
        start = path.read_bytes()[:3000]
        return base64.b64encode(start[: len(start) // 3 * 3]) in page

    @property
    def is_run(self) -> bool:
        """Whether a run has been started here."""
        return {"format_version", "command", "settings"} <= authorship.json_object(
            self._record
        ).keys()

    @property
    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

    @property
    def _has_results(self) -> bool:
        return self.policy.exists() or self._summary.exists() or self.has_checkpoint

    def read_record(self) -> dict[str, Any] | None:
        """Returns the content of run.json, or None if no run has stored any progress here.

        An older format is given the entries of the present one, and keeps its `format_version`.
        """
        if not (self._has_results and self._record.exists()):
            return None
        record = files.read_json(self._record, RECORD_VERSION)
        if not isinstance(record.get("settings"), dict):
            raise UserError(f"{self._record} is damaged. Choose another --root_dir.")
        if record["format_version"] < 3:
            record = {"held_out_split": "seeded", "release": SECOND_RELEASE} | record
            record["task"] = authorship.json_object(self.policy / "tfgail.json").get("task")
        return record

    @property
    def earlier_release(self) -> str | None:
        """The release that started the run and whose defaults it keeps, unless that is this one."""
        if self.has_seeded_split:
            return FIRST_RELEASE
        release = (self.read_record() or {}).get("release")
        return None if release == __version__ else release

    @property
    def has_seeded_split(self) -> bool:
        """Whether the first release started the run, which then keeps its held-out split."""
        record = self.read_record()
        return record is not None and record.get("held_out_split") == "seeded"

    def write_record(
        self, settings: dict[str, Any], operative_config: str, command: str | None
    ) -> None:
        """Writes run.json and operative_config.gin. Later files take their permissions."""
        record = {
            "format_version": RECORD_VERSION,
            "release": self.earlier_release or __version__,
            "command": command,
            "directory": os.getcwd(),
            "held_out_split": "seeded" if self.has_seeded_split else "by_episode",
            "task": (self.read_record() or {}).get("task"),
            "settings": settings,
        }
        mask = access.mask_for(self.root, self.sources)
        files.write_json(self._record, record, mask)
        files.write_text(self.operative_config, operative_config, mask)
        self.checkpoints.mkdir(exist_ok=True)
        for path in (self.checkpoints, self._details, self.report):
            access.narrow(path, mask)

    def write_task(self, task: dict[str, Any]) -> None:
        """Adds to run.json all that makes the exported policy's environment again."""
        files.write_json(self._record, authorship.json_object(self._record) | {"task": task})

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
        text = json.dumps({"format_version": FORMAT_VERSION, **details})
        files.write_text(self._details, text, access.mask_for(self.root, [self._record]))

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


def _is_result(path: Path) -> bool:
    """Returns whether the file may be a run's summary or report, though perhaps a damaged one."""
    keys = authorship.json_object(path).keys()
    return not keys or bool(keys & {"format_version", "curves", *_SUMMARY_KEYS})


def _read_whole(path: Path, keys: set[str]) -> dict[str, Any] | None:
    """Returns a file's content if it has all `keys`. Only a newer format is refused."""
    try:
        content = files.read_json(path, FORMAT_VERSION)
    except (FileNotFoundError, files.DamagedFileError):
        return None
    return content if keys <= content.keys() else None
