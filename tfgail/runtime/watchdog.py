"""A watchdog for calls that have no timeout of their own."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

from tfgail.core.errors import UserError

# What the main thread is waiting for, and since when.
_waiting: tuple[str, float] | None = None
_GRACE_SECONDS = 3
# The name of a thread whose call may never return.
BLOCKING_THREAD = "tfgail-unstoppable"


def exit_if_stuck(status: int) -> None:
    """Exits at once if a blocking thread is alive, since normal shutdown could hang or abort."""
    if any(thread.name == BLOCKING_THREAD for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)


class waiting_for:
    """Marks a block that `stall_watchdog` may interrupt. It is cheap enough for every step.

    Args:
        what: The subject of the error message, such as "The environment".
    """

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        global _waiting
        _waiting = (self._what, time.monotonic())

    def __exit__(self, *_: object) -> None:
        global _waiting
        _waiting = None


@contextlib.contextmanager
def stall_watchdog(seconds: float | None) -> Iterator[None]:
    """Raises a `UserError` from any `waiting_for` block that lasts longer than `seconds`.

    Native code cannot be interrupted, so the process exits if the block still does not end.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    done, message, errors = threading.Event(), "", os.dup(2)  # A stuck call may have muted 2.

    def stalled(*_: object) -> None:
        raise UserError(message)

    def watch() -> None:
        nonlocal message
        current, waited, tick = None, 0.0, min(seconds / 4, 1.0)
        # Ticks are counted, so that time spent suspended is not.
        while not done.wait(tick):
            current, waited = _waiting, (waited + tick if _waiting is current else 0.0)
            if current is None or waited < seconds:
                continue
            message = (
                f"{current[0]} has not answered for {seconds:g} seconds. The same command resumes "
                "from the last checkpoint; if it is merely slow, raise tfgail.train.stall_seconds."
            )
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
            if not done.wait(_GRACE_SECONDS) and _waiting is current:
                sys.stdout.flush()
                os.write(errors, f"\ntfgail: error: {message}\n".encode())
                os._exit(2)

    previous = signal.signal(signal.SIGUSR1, stalled)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGUSR1, previous)
        os.close(errors)
