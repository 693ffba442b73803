"""What a report knows about a run."""

from pathlib import Path
from typing import Any, NamedTuple


class RunRecord(NamedTuple):
    """A run's stored files.

    Attributes:
        folder: The run folder.
        command: The command line that repeats the run, if it was started by one.
        settings: Each setting's value, as text.
        summary: The content of summary.json.
        details: The content of report.json: the training curves, and the final evaluation's charts.
        animation: The GIF of the exported policy, if there is one.
    """

    folder: Path
    command: str | None
    settings: dict[str, Any]
    summary: dict[str, Any]
    details: dict[str, Any]
    animation: bytes | None

    @property
    def has_bc_start(self) -> bool:
        return any(k.endswith(".bc_steps") and v != "0" for k, v in self.settings.items())

    def points(self, metric: str) -> list[tuple[float, float]]:
        """Returns each step and value of a metric from the evaluations, or else from training."""
        entries = [*self.summary["history"], *self.details.get("curves", ())]
        return [(entry["step"], entry[metric]) for entry in entries if metric in entry]
