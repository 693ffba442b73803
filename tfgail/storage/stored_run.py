"""What a run has recorded about itself, in today's form whichever release wrote it."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError
from tfgail.core.features import TaskFeatures
from tfgail.runtime import authorship, files
from tfgail.storage.migrations import run_folder as migration

RECORD, OPERATIVE_CONFIG = "run.json", "operative_config.gin"
FORMAT_VERSION = 3


class Description(NamedTuple):
    """A built run's settings, as its folder stores them.

    Attributes:
        values: The text of each setting that a resumed run must share, by its short name.
        given: The names of the settings that the user has chosen, now or when the run was stored.
        sized: The names of those that nothing binds, whose values are defaults or sized.
        presets: The file names of the run's presets, or None if they are not known.
        operative_config: The text of operative_config.gin.
    """

    values: dict[str, Any]
    given: list[str]
    sized: set[str]
    presets: list[str] | None
    operative_config: str


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """The content of a run folder's run.json and operative_config.gin.

    Attributes:
        root: The run folder.
        release: The release that started the run.
        command: The command line that last trained it, or None for `tfgail.train`.
        directory: The working directory of that command, or "".
        presets: The file names of its presets, or None if they are not known.
        given: The names of the settings that the user chose.
        settings: The text of each setting that a resumed run must share.
        usual_steps: Its length where no `steps` is set, or None if that has not been decided.
        features: The JSON of its `TaskFeatures`, or None if `features_for` has to work them out.
        actors: The JSON of each of its actors' `ActorConfig`, by the actor's role.
        task: All that makes the exported policy's environment again, or None before an export.
        config_text: The content of operative_config.gin, or "" if that is missing.
    """

    root: Path
    release: str
    command: str | None
    directory: str
    presets: list[str] | None
    given: list[str]
    settings: dict[str, Any]
    usual_steps: int | None
    features: dict[str, Any] | None
    actors: dict[str, Any]
    task: dict[str, Any] | None
    config_text: str = ""

    @classmethod
    def read(cls, root: Path) -> "StoredRun | None":
        """Returns the folder's record, or None if no run has been started there."""
        if not is_run(root):
            return None
        record = files.read_json(root / RECORD, FORMAT_VERSION)
        if isinstance(record["settings"], dict):
            record = migration.upgraded_record(root, record)
        names = [field.name for field in dataclasses.fields(cls)[1:-1]]
        if not (isinstance(record["settings"], dict) and record.keys() >= set(names)):
            raise UserError(f"{root / RECORD} is damaged. Choose another --root_dir.")
        path = root / OPERATIVE_CONFIG
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        values = {name: record[name] for name in names}
        return cls(root, **values, config_text=text)

    def as_json(self) -> dict[str, Any]:
        """Returns every field but `root`."""
        return {name: x for name, x in dataclasses.asdict(self).items() if name != "root"}

    def write(self, mask: int) -> None:
        """Replaces both files, with no permission that `mask` lacks."""
        record = {"format_version": FORMAT_VERSION, **self.as_json()}
        text = record.pop("config_text")
        files.write_json(self.root / RECORD, record, mask)
        files.write_text(self.root / OPERATIVE_CONFIG, text, mask)

    def operative_config(self) -> str:
        """Returns the run's settings as gin text that has not been checked for code, or ""."""
        return self.config_text and self.upgraded_config(self.config_text)

    def upgraded_config(self, text: str) -> str:
        """Returns the text of the run's operative_config.gin with what its release left unsaid."""
        return migration.upgraded_config(self.release, self.settings, text)

    def settings_with(self, demonstrations: Demonstrations | None) -> dict[str, Any]:
        """Returns `settings`, in a form that compares with those of a run on these episodes."""
        return migration.upgraded_hash(self.release, self.settings, demonstrations)

    def features_for(
        self,
        found: TaskFeatures,
        demonstrations: Demonstrations | None,
        has_env: bool,
        online: bool,
    ) -> TaskFeatures:
        """Returns the run's features, given those that a new run has `found` for its task."""
        if self.features is None:
            arguments = found, demonstrations, has_env, online
            return migration.features(self.release, self.settings, *arguments)
        try:
            return TaskFeatures.from_json(self.features)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{self.root / RECORD} is damaged ({error}).") from error

    def own_hash(self, demonstrations: Demonstrations | None) -> str | None:
        """Returns the hash of these episodes in the run's own form, if that is not today's."""
        return migration.own_hash(self.release, demonstrations)

    def sizes(self, demonstrations: Demonstrations, features: TaskFeatures) -> dict[str, Any]:
        """Returns the arguments of the run's cloning agent that its settings do not give."""
        return migration.flow_sizes(self.release, self.settings, demonstrations, features)

    @property
    def split(self) -> migration.Splitter | None:
        """The function that holds out the run's validation data, if that is not today's."""
        return migration.held_out_split(self.release, self.settings)


def is_run(root: Path) -> bool:
    """Returns whether a run has been started in the folder."""
    return {"format_version", "command", "settings"} <= authorship.json_object(root / RECORD).keys()
