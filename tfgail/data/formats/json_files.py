"""JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

from tfgail.data.request import Request

# About what Python takes for each value, list and dict, by the character that shows it.
_BYTES = {b",": 32, b"[": 80, b"{": 200}


def documents(path: Path, request: Request) -> list[Any]:
    """Returns the documents in a file. What they will take is charged before they are parsed."""
    request.spend(request.opening(path).stat().st_size, path.name)
    data = path.read_bytes()
    request.spend(sum(size * data.count(mark) for mark, size in _BYTES.items()), path.name)
    text, decoder, found = data.decode(json.detect_encoding(data)), json.JSONDecoder(), []
    position, start = 0, re.compile(r"\S")
    while match := start.search(text, position):
        document, position = decoder.raw_decode(text, match.start())
        found.append(document)
    return found


def load(path: Path, request: Request) -> Any:
    """Returns a JSON document, or the list of them in a file of JSON Lines."""
    found = documents(path, request)
    return found[0] if len(found) == 1 else found
