"""What a report knows about a run."""

from pathlib import Path
from typing import Any, NamedTuple


class RunRecord(NamedTuple):
    """`details` are the training curves, and the `profiles` of the expert and the policy."""

    folder: Path
    command: str | None
    settings: dict[str, Any]
    summary: dict[str, Any]
    details: dict[str, Any]
    animation: bytes | None

    @property
    def has_bc_start(self) -> bool:
        return any(k.endswith(".bc_steps") and v != "0" for k, v in self.settings.items())

    def points(self, figure: str) -> list[tuple[float, float]]:
        """The step and value of a figure from the evaluations, or else from training."""
        entries = [*self.summary["history"], *self.details.get("curves", ())]
        return [(entry["step"], entry[figure]) for entry in entries if figure in entry]
