"""Where the time goes."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Clock:
    """Adds up seconds under the names of activities."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - start
