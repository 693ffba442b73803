"""Profiles a run's wall time by activity."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Clock:
    """Accumulates `seconds` for each named activity."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        """Adds the block's duration to the activity's total."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - start
