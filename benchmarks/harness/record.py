"""The JSON file that holds every trial's figures."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import filelock

FORMAT_VERSION = 2
Figures = dict[str, Any]


class Trial(NamedTuple):
    """One measurement: a row of a benchmark's table, a way of solving it, and a seed."""

    row: str
    method: str
    seed: int


class Record:
    """Several processes may add to one file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials = self._read()

    def add(self, trial: Trial, figures: Figures) -> None:
        """Saves at once, with one trial to a line."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path.with_suffix(".lock")):
            trials = self.trials = self._read() | {trial: figures}
            lines = ",\n".join(json.dumps(t._asdict() | trials[t]) for t in sorted(trials))
            draft = self.path.with_suffix(".draft")
            draft.write_text(f'{{"format_version": {FORMAT_VERSION}, "trials": [\n{lines}\n]}}\n')
            draft.replace(self.path)

    def of(self, row: str, method: str = "tfgail") -> dict[int, Figures]:
        """Returns the figures by seed."""
        return {t.seed: self.trials[t] for t in sorted(self.trials) if t[:2] == (row, method)}

    def _read(self) -> dict[Trial, Figures]:
        stored = json.loads(self.path.read_text())["trials"] if self.path.exists() else []
        return {Trial(*map(each.pop, Trial._fields)): each for each in stored}
