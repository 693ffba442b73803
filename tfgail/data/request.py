"""What the user asks of a reader, and the limit on what a file may make it allocate."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.errors import UserError, check_limits, chosen

ROLES = (
    "observations",
    "actions",
    "next_observations",
    "rewards",
    "terminals",
    "timeouts",
    "episode_ends",
    "episode_starts",
    "episode",
)
MAX_GIGABYTES = 2.0
# A user's choice of columns: for each role, names, numbers or patterns, perhaps joined by commas.
Choices = Mapping[str, str | int | Sequence[str | int]]


class Request:
    """Attributes: `choices` holds, for some roles, the columns that the user named."""

    def __init__(
        self,
        choices: Choices | None = None,
        split: str | None = None,
        gigabytes: float = MAX_GIGABYTES,
    ) -> None:
        check_limits(max_gigabytes=gigabytes)
        if not isinstance(choices, Mapping | None):
            raise UserError(f"columns must be a dict such as {{'actions': 'u'}}, not {choices!r}.")
        self.choices = {
            chosen("A column's role", role, ROLES): _items(items)
            for role, items in (choices or {}).items()
        }
        self.split = split
        self._gigabytes = gigabytes
        self._left = gigabytes * 1e9
        self._opened: set[Path] = set()

    def opening(self, path: Path) -> Path:
        """What a file really holds does not count against the limit."""
        if path not in self._opened:
            self._opened.add(path)
            self._left += path.stat().st_size
        return path

    def spend(self, size: float, name: str) -> None:
        """Call it before allocating `size` bytes."""
        self._left -= size
        if self._left < 0:
            raise UserError(
                f"with {name!r} ({size / 1e9:,.1f} GB), it would unpack to over "
                f"{self._gigabytes:g} GB more than its size on disk. If that is right, raise "
                "--max_gigabytes"
            )

    def spend_on(self, shape: Sequence[int], dtype: Any, name: str) -> None:
        self.spend(math.prod(shape) * np.dtype(dtype).itemsize, name)


def inside(root: Path, relative: str) -> Path:
    """A path that a data set's own metadata gives, if it stays inside the data set.

    Links are not followed, since Hugging Face's cache is made of them.
    """
    if Path(relative).is_absolute() or ".." in Path(relative).parts:
        raise UserError(f"its metadata names {relative!r}, which lies outside the data set")
    return root / relative


def _items(items: Any) -> list[str]:
    listed = items if isinstance(items, list | tuple) else str(items).split(",")
    return [str(item).strip() for item in listed]
