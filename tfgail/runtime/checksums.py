"""Tells whether a checkpoint's files are as they were written."""

import json
import zlib
from pathlib import Path

_NAME = "checksums.json"


def write(folder: Path) -> None:
    (folder / _NAME).write_text(json.dumps(_checksums(folder)))


def is_sound(folder: Path) -> bool:
    try:
        return json.loads((folder / _NAME).read_bytes()).items() <= _checksums(folder).items()
    except (OSError, ValueError, AttributeError):
        return False


def _checksums(folder: Path) -> dict[str, int]:
    sums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _NAME:
            total = 0
            with path.open("rb") as file:
                while block := file.read(1 << 22):
                    total = zlib.crc32(block, total)
            sums[str(path.relative_to(folder))] = total
    return sums
