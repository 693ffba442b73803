"""A folder of files that runs share, and that can be made again: private, and limited in size."""

import contextlib
import json
import math
import os
import re
import secrets
import shutil
import threading
import weakref
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import filelock

from tfgail.core.errors import UserError
from tfgail.runtime import access, files
from tfgail.runtime.amounts import size_text

FOLDER_VARIABLE, LIMIT_VARIABLE = "TFGAIL_CACHE_DIR", "TFGAIL_CACHE_GIGABYTES"
_DEFAULT_GIGABYTES = 20
# The run's own folder may lie on the same disk.
_SPARE_BYTES = 200_000_000
_CHECKSUM_BYTES, _READ_BYTES = 4, 1 << 22
_KEY = re.compile("[0-9a-f]{64}")
# The path and inode of each entry whose checksum this process has checked or written.
_VERIFIED: set[tuple[Path, int]] = set()


class NoRoomError(UserError):
    """The entries do not fit within the cache's limit, or on its disk."""


def cache_folder() -> Path:
    """Returns the user's folder for all of tfgail's caches."""
    if given := os.environ.get(FOLDER_VARIABLE):
        return Path(given).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tfgail"


class Lease:
    """A claim on entries of the cache, which no run evicts while this object and its process live.

    The constructor makes room for those that are missing, by deleting the entries that were used
    longest ago. An entry is a file that holds its bytes, and then their CRC-32.

    Args:
        folder: The cache's folder.
        sizes: The bytes of each entry, by its key: a SHA-256 of all that its content depends on.
        content: What the entries hold, for messages.

    Attributes:
        missing: The keys that have yet to be written.
    """

    def __init__(self, folder: Path, sizes: Mapping[str, int], content: str) -> None:
        self.folder, self._sizes, self._content = folder, dict(sizes), content
        if (total := sum(sizes.values())) > (limit := _limit()):
            raise NoRoomError(
                f"{content} take {size_text(total)}, and the cache in {folder} is limited to "
                f"{size_text(limit)}. Set {LIMIT_VARIABLE}={math.ceil(total / 1e9)} or more."
            )
        try:
            self._make_folder()
            with filelock.FileLock(folder / "folder.lock"):
                others = _leased(folder)
                self._register()
                self.missing = [key for key in sizes if not self._is_intact(key)]
                self._make_room(others, limit)
        except OSError as error:
            raise self._unwritable(error) from error

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.bin"

    def write(self, key: str, blocks: Iterable[bytes], stop: threading.Event | None = None) -> None:
        """Writes an entry atomically, or waits for the run that is doing so until `stop` is set."""
        path, lock = self.path(key), filelock.FileLock(self.folder / f"{key}.lock")
        try:
            self._make_folder()  # The user may delete the cache at any time.
            while not lock.is_locked:
                if stop and stop.is_set():
                    return
                with contextlib.suppress(filelock.Timeout):
                    lock.acquire(timeout=0.2)
            if path.exists():
                return
            with files.replacing_file(path, access.OWNER) as draft, draft.open("wb") as file:
                checksum = 0
                for block in blocks:
                    file.write(block)
                    checksum = zlib.crc32(block, checksum)
                file.write(checksum.to_bytes(_CHECKSUM_BYTES))
            _VERIFIED.add((path, path.stat().st_ino))
        except OSError as error:
            raise self._unwritable(error) from error
        finally:
            lock.release()

    def _make_folder(self) -> None:
        self.folder.mkdir(access.OWNER, parents=True, exist_ok=True)
        self.folder.chmod(access.OWNER)  # This fails in another user's folder.

    def _register(self) -> None:
        record = self.folder / f"{secrets.token_hex(8)}.lease"
        lock = filelock.FileLock(f"{record}.lock", thread_local=False)
        lock.acquire()
        weakref.finalize(self, _release, record, lock)
        files.write_text(record, json.dumps(self._sizes), access.OWNER)

    def _is_intact(self, key: str) -> bool:
        """Marks an entry as used, or deletes it if it is damaged."""
        path = self.path(key)
        if not path.exists():
            return False
        status = path.stat()
        is_whole = status.st_size == self._sizes[key] + _CHECKSUM_BYTES
        if not (is_whole and ((path, status.st_ino) in _VERIFIED or _has_its_checksum(path))):
            path.unlink()
            return False
        _VERIFIED.add((path, status.st_ino))
        path.touch()
        return True

    def _make_room(self, others: Mapping[str, int], limit: float) -> None:
        leased, unused = {**others, **self._sizes}, []
        for path in self.folder.iterdir():
            key, _, suffix = path.name.removeprefix(files.DRAFT).partition(".")
            if not _KEY.fullmatch(key) or key in leased:
                continue
            if suffix == "bin" and not path.name.startswith(files.DRAFT):
                unused.append((path.stat().st_mtime, path.stat().st_size, path))
            else:  # A lock, or what a killed process had begun to write
                path.unlink()
        evictable = sum(size for _, size, _ in unused)
        needed = sum(size for key, size in leased.items() if not self.path(key).exists())
        free = shutil.disk_usage(self.folder).free - _SPARE_BYTES
        if self.missing and needed > free + evictable:
            raise NoRoomError(
                f"{self._content} need {size_text(needed)} in {self.folder}, and that disk lacks "
                f"{size_text(needed - free - evictable)}. Make room, or set {FOLDER_VARIABLE} to "
                "a folder on another disk."
            )
        excess = max(sum(leased.values()) + evictable - limit, needed - free if needed else 0)
        for _, size, path in sorted(unused):
            if excess > 0:
                path.unlink()
                excess -= size

    def _unwritable(self, error: OSError) -> NoRoomError:
        return NoRoomError(
            f"{self._content} cannot be kept in {self.folder}: {error.strerror}. Set "
            f"{FOLDER_VARIABLE} to a folder of your own on a disk with room."
        )


def _limit() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 50, not {text!r}.")


def _leased(folder: Path) -> dict[str, int]:
    """Returns the entries that live processes claim, and forgets the claims of dead ones."""
    sizes: dict[str, int] = {}
    for record in folder.glob("*.lease"):
        lock = filelock.FileLock(f"{record}.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            with contextlib.suppress(FileNotFoundError):  # It has just been released.
                sizes |= json.loads(record.read_text())
        else:
            _release(record, lock)
    return sizes


def _release(record: Path, lock: filelock.BaseFileLock) -> None:
    record.unlink(missing_ok=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _has_its_checksum(path: Path) -> bool:
    left, checksum = path.stat().st_size - _CHECKSUM_BYTES, 0
    with path.open("rb") as file:
        while block := file.read(min(left, _READ_BYTES)):
            left, checksum = left - len(block), zlib.crc32(block, checksum)
        return file.read() == checksum.to_bytes(_CHECKSUM_BYTES)
