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
from tfgail.runtime import access

# The prefix of temporary files and folders, which a killed process may leave behind.
DRAFT = ".draft.tfgail."
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


class DamagedFileError(UserError):
    """A file that tfgail wrote has been cut or edited."""


@contextlib.contextmanager
def replacing_file(path: Path, mask: int = access.ANYONE) -> Iterator[Path]:
    """Yields an empty file, which atomically replaces `path` if the block succeeds.

    It never has a permission that `mask` lacks, or that the file which it replaces did.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT + path.name)
    if path.exists():
        mask &= path.stat().st_mode | access.OWNER
    draft.unlink(missing_ok=True)  # A link would lead the writing elsewhere.
    try:
        draft.touch(0o666 & mask, exist_ok=False)
        yield draft
        access.narrow(draft, mask)  # Some writers make the file anew.
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mask: int = access.ANYONE) -> None:
    with replacing_file(path, mask) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: Path, content: dict[str, Any], mask: int = access.ANYONE) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n", mask)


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
def replacing_folder(path: Path, mask: int = access.ANYONE) -> Iterator[Path]:
    """Yields an empty folder, which atomically replaces `path` if the block succeeds.

    Nothing in it then has a permission that `mask` lacks.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=DRAFT, dir=path.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        for written in (x for x in (new, *new.rglob("*")) if not x.is_symlink()):
            access.narrow(written, mask)
            _sync(written)
        if path.exists():
            if _exchange(new, path):
                return
            path.rename(old)  # Only Linux can exchange, and not on every file system.
        new.rename(path)
    finally:
        if old.exists() and not path.exists():  # Interrupted between the two renames
            old.rename(path)
        shutil.rmtree(scratch)


def remove_drafts(folder: Path) -> None:
    """Deletes the temporary files that a killed process left in `folder`."""
    for draft in folder.glob(f"{DRAFT}*"):
        shutil.rmtree(draft) if draft.is_dir() and not draft.is_symlink() else draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    return not rename(_CURRENT_FOLDER, bytes(first), _CURRENT_FOLDER, bytes(second), _EXCHANGE)
