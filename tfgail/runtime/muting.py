"""Keeps what libraries print, also from C, away from a command's own output."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """Redirects file descriptor 2 to the null device for the duration of the block."""
    with open(os.devnull, "wb") as nowhere, _redirected(2, nowhere.fileno()):
        yield


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Sends all that the block and its child processes print to standard error."""
    _flush_stdout()
    with _redirected(1, 2):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        finally:
            _flush_stdout()


def close_stdout() -> None:
    """Sends all that is printed from now on to standard error."""
    _flush_stdout()
    os.dup2(2, 1)


def _flush_stdout() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
