"""What cleaning did and found, for the whole data set and for each episode."""

import dataclasses
from collections.abc import Iterable, Sequence

from tfgail.core.episode import Episode

_MAX_LISTED = 12


@dataclasses.dataclass
class Row:
    """One episode of the recording.

    Attributes:
        index: Its number, which `--exclude` takes.
        name: What the recording calls it, or None.
        steps: Its recorded length.
        success: Whether the recording says that it succeeded, or None.
        idle: The start and the stop of each stretch of steps that was dropped as idle.
        flags: A few words for each thing that is wrong with it.
        used: Whether it is trained on.
    """

    index: int
    name: str | None
    steps: int
    success: bool | None
    idle: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    flags: list[str] = dataclasses.field(default_factory=list)
    used: bool = True

    @property
    def idle_fraction(self) -> float:
        return sum(stop - start for start, stop in self.idle) / self.steps


class Report:
    """Collects the sentences and the flags. Detectors number only the episodes still in use.

    Attributes:
        rows: One for each episode that was read.
        findings: A sentence for each flaw, whether it was mended or is left to the user.
        notes: A sentence for each thing that is no flaw, and is learned in a special way.
    """

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self.rows = [Row(i, e.name, len(e), e.success) for i, e in enumerate(episodes)]
        self.findings: list[str] = []
        self.notes: list[str] = []

    @property
    def used(self) -> list[Row]:
        return [row for row in self.rows if row.used]

    def flag(self, episodes: Iterable[int], flag: str) -> str:
        """Flags those of the episodes in use, and returns a phrase that names them."""
        used = self.used
        rows = [used[index] for index in sorted(set(episodes))]
        for row in rows:
            if flag not in row.flags:
                row.flags.append(flag)
        return named(rows)

    def exclusion(self, episodes: Iterable[int]) -> str:
        """Returns the flag that leaves out those of the episodes in use, and any excluded now."""
        used = self.used
        numbers = {used[index].index for index in episodes}
        numbers |= {row.index for row in self.rows if "excluded" in row.flags}
        return f"--exclude {','.join(ranges(sorted(numbers)))}"

    def leave_out(self, episodes: Iterable[int]) -> None:
        used = self.used
        for index in episodes:
            used[index].used = False


def named(rows: Sequence[Row]) -> str:
    """Returns a phrase such as "episodes 3, 17, 20-24", with the recording's own few names."""
    if len(rows) <= _MAX_LISTED and any(row.name for row in rows):
        items = [f"{row.index} ({row.name})" if row.name else str(row.index) for row in rows]
    else:
        items = ranges([row.index for row in rows])
    more = ", ..." if len(items) > _MAX_LISTED else ""
    return f"episode{'s' * (len(rows) > 1)} {', '.join(items[:_MAX_LISTED])}{more}"


def ranges(numbers: Sequence[int]) -> list[str]:
    """Writes rising numbers with each run of three or more as a range."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return [x for run in runs for x in ([f"{run[0]}-{run[-1]}"] if run[2:] else map(str, run))]
