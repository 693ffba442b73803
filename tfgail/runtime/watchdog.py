"""Ends a run that is stuck in a call which has no time limit of its own."""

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
UNSTOPPABLE = "tfgail-unstoppable"


def exit_if_stuck(status: int) -> None:
    """Python can hang or abort when it shuts down around such a thread."""
    if any(thread.name == UNSTOPPABLE for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)


class waiting_for:
    """Marks a block that `watching` may break off. It is cheap enough for every step."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        global _waiting
        _waiting = (self._what, time.monotonic())

    def __exit__(self, *_: object) -> None:
        global _waiting
        _waiting = None


@contextlib.contextmanager
def watching(seconds: float | None) -> Iterator[None]:
    """Raises `UserError` from a marked block that outlasts `seconds`.

    Compiled code is deaf to that, so if the block still does not end, the process does.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    done, message, errors = threading.Event(), "", os.dup(2)  # A stuck call may have muted 2.

    def stalled(*_: object) -> None:
        raise UserError(message)

    def watch() -> None:
        nonlocal message
        seen, waited, tick = None, 0.0, min(seconds / 4, 1.0)
        # Ticks are counted, so that time spent suspended is not.
        while not done.wait(tick):
            seen, waited = _waiting, (waited + tick if _waiting is seen else 0.0)
            if seen is None or waited < seconds:
                continue
            message = (
                f"{seen[0]} has not answered for {seconds:g} seconds. The same command resumes "
                "from the last checkpoint; if it is merely slow, raise tfgail.train.stall_seconds."
            )
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
            if not done.wait(_GRACE_SECONDS) and _waiting is seen:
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
