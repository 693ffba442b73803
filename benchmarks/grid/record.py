"""The JSON file that holds every trial's figures."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tfgail.runtime.files import read_json, write_text

FORMAT_VERSION = 2
Figures = dict[str, Any]


class Trial(NamedTuple):
    """`method` is "tfgail", "tfgail_bc", "imitation" or "baselines"."""

    row: str
    method: str
    seed: int


class Record:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = read_json(path, FORMAT_VERSION)["trials"] if path.exists() else []
        self.trials = {Trial(*map(each.pop, Trial._fields)): each for each in stored}

    def add(self, trial: Trial, figures: Figures) -> None:
        """Saves at once, with one trial to a line."""
        self.trials[trial] = figures
        lines = ",\n".join(json.dumps(t._asdict() | self.trials[t]) for t in sorted(self.trials))
        write_text(self.path, f'{{"format_version": {FORMAT_VERSION}, "trials": [\n{lines}\n]}}\n')

    def of(self, row: str, method: str) -> dict[int, Figures]:
        """By seed."""
        return {t.seed: self.trials[t] for t in sorted(self.trials) if t[:2] == (row, method)}
