"""Keeps two processes from writing to one folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfgail.core.errors import UserError


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Creates the folder if necessary, and holds an exclusive lock on it."""
    if set("*?[") & set(str(root.resolve())):
        raise UserError(
            f"TensorFlow would read the *, ? or [ in {root.resolve()} as a pattern, and not find "
            "its checkpoints. Choose another --root_dir."
        )
    try:
        root.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(root / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"Another run is using {root}. Wait for it, or choose another --root_dir."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {root}: {error.strerror}. Choose another --root_dir."
        ) from error
    with held:
        yield
