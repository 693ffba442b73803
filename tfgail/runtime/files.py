"""Atomic writes, which leave either the old content or the new."""

import contextlib
import ctypes
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError

# The prefix of temporary files and folders, which a killed process may leave behind.
DRAFT = ".draft."
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


class DamagedFileError(UserError):
    """A file that tfgail wrote has been cut or edited."""


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, whose file atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT + path.name)
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing_file(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    """Reads a versioned JSON file, and refuses one that is damaged or of a newer format."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        newer = content["format_version"] > newest_version
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged. Choose another --root_dir.") from error
    if newer:
        raise UserError(f"{path} was written by a newer tfgail. Upgrade to open it.")
    return content


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=DRAFT, dir=path.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        for written in new.rglob("*"):
            _sync(written)
        if path.exists():
            if _exchange(new, path):
                return
            path.rename(old)  # Some network file systems cannot exchange.
        new.rename(path)
    finally:
        if old.exists() and not path.exists():  # Interrupted between the two renames
            old.rename(path)
        shutil.rmtree(scratch)


def remove_drafts(folder: Path) -> None:
    """Deletes the temporary files that a killed process left in `folder`."""
    for draft in folder.glob(f"{DRAFT}*"):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    rename = ctypes.CDLL(None).renameat2
    return not rename(_CURRENT_FOLDER, bytes(first), _CURRENT_FOLDER, bytes(second), _EXCHANGE)
