"""Handles Ctrl-C and SIGTERM, so that they are never lost and never split a critical section."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
EXIT_STATUS = 130
# Launchers such as `timeout` send one signal to the process and the same again to its group.
_DUPLICATE_SECONDS = 0.05
_interrupted = False


def install_handlers() -> None:
    """Makes both signals raise `KeyboardInterrupt`. Only the commands do this."""
    for each in SIGNALS:
        signal.signal(each, _interrupt)


def _interrupt(*_: object) -> None:
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def _interrupt_once(*_: object) -> None:
    if not _interrupted:
        _interrupt()


def check() -> None:
    """Re-raises an earlier interrupt, since Python drops exceptions raised in a finaliser."""
    if _interrupted:
        raise KeyboardInterrupt


@contextlib.contextmanager
def acknowledged(message: str) -> Iterator[None]:
    """Prints a message as soon as a signal arrives, and ends the process at a second one.

    Python runs its handlers only between calls into native code, so a thread reads the signals from
    the wakeup descriptor. Without `install_handlers`, the signals belong to the user's program, and
    this does nothing.
    """
    if signal.getsignal(signal.SIGINT) is not _interrupt or not _is_main_thread():
        yield
        return
    (reader, writer), errors = os.pipe(), os.dup(2)  # A long call may have muted 2.
    os.set_blocking(writer, False)
    thread = threading.Thread(target=_watch, args=(reader, errors, message), daemon=True)
    thread.start()
    previous = signal.set_wakeup_fd(writer)
    try:
        with _handled_by(_interrupt_once):
            yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(writer)


def _watch(reader: int, errors: int, message: str) -> None:
    first = None
    while number := os.read(reader, 1):
        if number[0] not in SIGNALS:
            continue
        if first is None:
            first = time.monotonic()
            _say(errors, f"{message} Interrupt again to quit at once.")
        elif time.monotonic() - first > _DUPLICATE_SECONDS:
            _say(errors, "interrupted again. The same command resumes from the last checkpoint.")
            os._exit(EXIT_STATUS)
    os.close(reader)
    os.close(errors)


def _say(descriptor: int, message: str) -> None:
    with contextlib.suppress(OSError):  # Ctrl-C also ends the reader of a pipe.
        os.write(descriptor, f"\ntfgail: {message}\n".encode())


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    """Replaces the handlers, except any that native code installed, which cannot be put back."""
    replaceable = [x for x in SIGNALS if _is_main_thread() and signal.getsignal(x) is not None]
    earlier = {each: signal.signal(each, handler) for each in replaceable}
    try:
        yield
    finally:
        for each, previous in earlier.items():
            signal.signal(each, previous)


def fatal() -> contextlib.AbstractContextManager[None]:
    """Returns a context within which either signal ends the process at once."""
    return _handled_by(signal.SIG_DFL)


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Defers both signals until the block ends. It yields the list of those that have arrived."""
    arrived: list[int] = []
    with _handled_by(lambda number, _: arrived.append(number)):
        yield arrived
    if arrived and callable(handler := signal.getsignal(arrived[0])):
        handler(arrived[0], None)  # Raising the signal again would count as a second one.
    elif arrived:
        signal.raise_signal(arrived[0])
