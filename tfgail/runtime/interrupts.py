"""Handles Ctrl-C and SIGTERM, so that they are never lost and never split a critical section."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_interrupted = False


def install_handlers() -> None:
    """Makes both signals raise `KeyboardInterrupt`."""

    def interrupt(*_: object) -> None:
        global _interrupted
        _interrupted = True
        raise KeyboardInterrupt

    for each in SIGNALS:
        signal.signal(each, interrupt)


def check() -> None:
    """Re-raises an earlier interrupt, since Python drops exceptions raised in a finaliser."""
    if _interrupted:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    earlier = [signal.signal(each, handler) for each in SIGNALS]
    try:
        yield
    finally:
        for each, previous in zip(SIGNALS, earlier, strict=True):
            signal.signal(each, previous)


def fatal() -> contextlib.AbstractContextManager[None]:
    """Returns a context within which either signal ends the process at once."""
    return _handled_by(signal.SIG_DFL)


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Defers both signals until the block ends. It yields the list of those that have arrived."""
    arrived: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield arrived
        return
    with _handled_by(lambda number, _: arrived.append(number)):
        yield arrived
    if arrived:
        signal.raise_signal(arrived[0])
