"""Polling with a time limit."""

import time
from collections.abc import Iterator

from tfgail.core.errors import LOGGER, UserError

_QUIET_SECONDS = 5


class Deadline:
    """A time limit on waiting for another process.

    Args:
        seconds: How long to wait after the last `reset`.
        quiet: Whether to omit the log message that says what is being waited for.
    """

    def __init__(self, seconds: float, *, quiet: bool = False) -> None:
        self._seconds, self._quiet = seconds, quiet
        self.reset()

    def reset(self) -> None:
        """Restarts the time limit."""
        self._since, self._logged = time.monotonic(), ""

    def waiting_for(self, what: str) -> None:
        """Logs once that `what` is late, and raises a `UserError` when the time is up."""
        waited = time.monotonic() - self._since
        if waited > self._seconds:
            raise UserError(
                f"Gave up waiting for {what} after {self._seconds:g} seconds. Check that it runs "
                "and can be reached, or raise tfgail.train.wait_seconds."
            )
        if waited > _QUIET_SECONDS and what != self._logged and not self._quiet:
            LOGGER.info("Waiting for %s, for up to %g seconds.", what, self._seconds)
            self._logged = what


def polls() -> Iterator[float]:
    """Yields the elapsed seconds for ever, with a back-off that grows from 1 ms to 0.1 s."""
    start, waited = time.monotonic(), 0.0
    while True:
        yield waited
        time.sleep(min(0.001 + waited / 20, 0.1))
        waited = time.monotonic() - start
