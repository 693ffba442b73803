"""Checksums that detect a corrupted checkpoint."""

import json
import zlib
from pathlib import Path

_NAME = "checksums.json"


def write(folder: Path) -> None:
    """Records the CRC-32 of every file in the folder."""
    (folder / _NAME).write_text(json.dumps(_checksums(folder)))


def verify(folder: Path) -> bool:
    """Returns whether every recorded file is present and unchanged."""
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
