"""Ctrl-C and SIGTERM: never lost, and kept away from work that must be done whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_interrupted = False


def catch() -> None:
    """Makes both signals raise `KeyboardInterrupt`."""

    def interrupt(*_: object) -> None:
        global _interrupted
        _interrupted = True
        raise KeyboardInterrupt

    for each in SIGNALS:
        signal.signal(each, interrupt)


def check() -> None:
    """Raises it again, since Python drops an exception that lands in a finaliser."""
    if _interrupted:
        raise KeyboardInterrupt


@contextlib.contextmanager
def fatal() -> Iterator[None]:
    """Within the block, either signal ends the process at once."""
    handlers = [signal.signal(each, signal.SIG_DFL) for each in SIGNALS]
    try:
        yield
    finally:
        for each, handler in zip(SIGNALS, handlers, strict=True):
            signal.signal(each, handler)


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """A signal that arrives within the block takes effect after it, and joins the yielded list."""
    arrived: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield arrived
        return
    handlers = [signal.signal(each, lambda number, _: arrived.append(number)) for each in SIGNALS]
    try:
        yield arrived
    finally:
        for each, handler in zip(SIGNALS, handlers, strict=True):
            signal.signal(each, handler)
    if arrived:
        signal.raise_signal(arrived[0])
