"""The permissions that keep a copy of some files from being more readable than they are."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

# Each of these is a mask of permission bits, to which the umask also applies.
ANYONE, GROUP, OWNER = 0o777, 0o770, 0o700


def mask_for(copy: Path, sources: Iterable[Any]) -> int:
    """Returns the permission bits that `copy` may have.

    Args:
        copy: The file or folder that will hold something of the sources. It need not exist.
        sources: Paths of files or folders, or patterns. Nothing is known of who may read anything
            else, such as arrays in memory, so its copy is for the owner alone.
    """
    shared = [path for path in (copy.resolve(), *copy.resolve().parents) if path.is_dir()]
    nearest = shared[0].stat()
    group = nearest.st_gid if nearest.st_mode & stat.S_ISGID else os.getegid()
    mask = ANYONE
    for source in sources:
        paths = _matches(source)
        if not paths:
            return OWNER
        # The folders that also lie above the copy guard both alike.
        for path in (part for each in paths for part in _guards(each) if part not in shared):
            mask &= _readers(path.stat(), group)
    return mask


def narrow(path: Path, mask: int) -> None:
    """Takes away the permissions that `mask` lacks, if the path exists."""
    if path.exists() and (mode := stat.S_IMODE(path.stat().st_mode)) & ANYONE & ~mask:
        path.chmod(mode & (mask | ~ANYONE))


def _matches(source: Any) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        return []
    name = os.path.expanduser(source)
    names = [name] if os.path.exists(name) else glob.glob(name, recursive=True)
    return [Path(each).resolve() for each in names]


def _guards(path: Path) -> Iterator[Path]:
    """Yields the path, the folders above it, and all that is inside it."""
    yield from (path, *path.parents)
    yield from filter(Path.exists, path.rglob("*"))


def _readers(status: os.stat_result, group: int) -> int:
    needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    others_may, group_may = status.st_mode & needed, status.st_mode & needed << 3
    if others_may and group_may:
        return ANYONE
    return GROUP if group_may and status.st_gid == group else OWNER
