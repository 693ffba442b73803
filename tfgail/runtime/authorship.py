"""Recognises the files that tfgail wrote, which are the only ones that it replaces."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError

# Every page starts so, but for line breaks and the escaping of quotes.
_PAGE_START = (
    b'<!doctype html><html lang="en"><head><meta charset="utf-8">'
    b'<meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_NOTE = b"Recorded by tfgail"
# For each kind of video, the note as a block that players skip, and that may end the file.
_VIDEO_MARKS = {
    ".gif": b"\x21\xfe" + bytes([len(_NOTE)]) + _NOTE + b"\x00;",
    ".mp4": (8 + len(_NOTE)).to_bytes(4, "big") + b"free" + _NOTE,
    ".webm": bytes([0xEC, 0x80 + len(_NOTE)]) + _NOTE,
}


def check_replaceable(path: Path, is_ours: Callable[[Path], bool], cure: str) -> None:
    """Refuses a path that exists, unless it is an empty file or one that `is_ours` recognises."""
    if os.path.lexists(path) and not (
        path.is_file() and (not path.stat().st_size or is_ours(path))
    ):
        raise UserError(
            f"{path} exists, and is not a file that tfgail wrote for this purpose, so it is not "
            f"replaced. Move it away, or {cure}."
        )


def json_object(path: Path) -> dict[str, Any]:
    """Returns the object in a JSON file, which is empty if there is no such file or object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def is_page(path: Path) -> bool:
    """Returns whether the file is one of tfgail's HTML pages, which may have been cut short."""
    with path.open("rb") as file:
        start = file.read(512).replace(b"\n", b"").replace(b"&#x27;", b"'")
    return _PAGE_START.startswith(start[: len(_PAGE_START)])


def mark_video(path: Path) -> None:
    """Ends a video with a note by which `is_video` knows it."""
    with path.open("r+b") as file:
        file.seek(-1 if path.suffix.lower() == ".gif" else 0, os.SEEK_END)  # A GIF ends with ";".
        file.write(_VIDEO_MARKS[path.suffix.lower()])


def is_video(path: Path) -> bool:
    mark = _VIDEO_MARKS[path.suffix.lower()]
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(mark), 0))
        return file.read() == mark
