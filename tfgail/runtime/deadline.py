"""Polling with a time limit."""

import time
from collections.abc import Iterator

from tfgail.core.errors import LOGGER, UserError

_SECONDS_BEFORE_A_MESSAGE = 5


class Deadline:
    """Says once what a role is waiting for, and gives up after `seconds`."""

    def __init__(self, seconds: float, *, quiet: bool = False) -> None:
        self._seconds, self._quiet = seconds, quiet
        self.renew()

    def renew(self) -> None:
        self._since, self._said = time.monotonic(), ""

    def waiting_for(self, what: str) -> None:
        waited = time.monotonic() - self._since
        if waited > self._seconds:
            raise UserError(
                f"Gave up waiting for {what} after {self._seconds:g} seconds. Check that it runs "
                "and can be reached, or raise tfgail.train.wait_seconds."
            )
        if waited > _SECONDS_BEFORE_A_MESSAGE and what != self._said and not self._quiet:
            LOGGER.info("Waiting for %s, for up to %g seconds.", what, self._seconds)
            self._said = what


def polls() -> Iterator[float]:
    """Yields the seconds that have passed, with pauses that grow from 1 ms to 0.1 s."""
    start, waited = time.monotonic(), 0.0
    while True:
        yield waited
        time.sleep(min(0.001 + waited / 20, 0.1))
        waited = time.monotonic() - start
