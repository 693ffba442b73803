"""Tables in text, as programs and spreadsheets save them."""

import csv
import functools
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from tfgail.core.episode import Episode, leaves
from tfgail.core.errors import UserError
from tfgail.data import cutting
from tfgail.data.columns import Columns, advice, role_of, roles
from tfgail.data.request import Request

_SEPARATORS = ("\t", ";", "|", ",", " ")
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0", "": "nan"}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
# A row, with its line's number.
_Row = tuple[int, list[str]]


def read(path: Path, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    found = columns(path, request)
    table = roles(found, request)
    # Other columns beside the observations are more likely actions by another name.
    spare = len(table) == 1 and len(found) > np.size(leaves(table["observations"])[0][0])
    if spare and not request.choices and not isinstance(table["observations"], dict):
        raise UserError(f"it has no 'actions'; {advice(tuple(found))}")
    return cutting.cut(table, request, one_of_many=one_of_many)


def columns(path: Path, request: Request) -> Columns:
    """Named by the header, or numbered from 0 without one."""
    text = charset_normalizer.from_bytes(request.opening(path).read_bytes()).best() or ""
    lines = [
        (number, line)
        for number, line in enumerate(str(text).lstrip("\ufeff").splitlines(), 1)
        if line.strip(' "' + "".join(_SEPARATORS))
    ]
    separator = _separator(lines)
    rows = [(number, _split(line, separator)) for number, line in lines]
    width = max(len(_trimmed(cells)) for _, cells in rows[-20:][len(rows[-20:]) // 2 :])
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells, width)), None)
    if first is None:
        raise UserError("its format is unknown: it is text, with no rows of numbers")
    names = _header(rows[first - 1][1] if first else [], width)
    body = rows[first:]
    if names is None and separator == "," and width == 2 and _could_be_decimals(body):
        raise UserError(
            f"line {body[0][0]} could be two whole numbers, or one with a decimal comma. Add a "
            "header, or save it with decimal points"
        )
    if names is not None and len(names) == 1 < width:  # One column with decimal commas
        body = [(number, [",".join(cells)]) for number, cells in body]
    names = names or [str(index) for index in range(width)]
    for number, cells in body:
        if len(cells) < len(names) or len(_trimmed(cells)) > len(names):
            raise UserError(
                f"line {number} has {len(cells)} values where {len(names)} are expected. The file "
                "may be cut short, or use one character for both decimals and columns"
            )
    if len(set(names)) < len(names):
        raise UserError(f"two of its columns are named {max(names, key=names.count)!r}")
    return {name: functools.partial(_column, body, index, name) for index, name in enumerate(names)}


def _split(line: str, separator: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    return line.split() if separator == " " else line.split(separator)


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)]


def _plain(cell: str) -> str:
    cell = cell.strip().lower().replace(",", ".").replace("\u2212", "-")
    return _WORDS.get(cell, cell)


def _numbers_in(cells: list[str]) -> int:
    return sum(bool(cell.strip() and _NUMBER.fullmatch(_plain(cell))) for cell in cells)


def _separator(lines: list[tuple[int, str]]) -> str:
    """The one that leaves the greatest share of numbers in the last lines."""
    sample = [line for _, line in lines[-5:]]
    if not sample:
        raise UserError("its format is unknown")

    def share(separator: str) -> tuple[bool, float]:
        rows = [_trimmed(_split(line, separator)) for line in sample]
        present = all(separator in line.strip(" ") for line in sample[-1:])
        return present, sum(map(_numbers_in, rows)) / sum(map(len, rows))

    return max(_SEPARATORS, key=share)


def _is_data(cells: list[str], width: int) -> bool:
    """A title has fewer cells than the table, and a header has few numbers."""
    return len(cells) >= width and 2 * _numbers_in(cells) >= max(len(_trimmed(cells)), width)


def _header(cells: list[str], width: int) -> list[str] | None:
    names = [cell.strip().lstrip("#").strip() for cell in _trimmed(cells)]
    names = names[1:] if len(names) > width and not names[0] else names  # NumPy's "# "
    if len(names) >= width or (len(names) > 2 and any(map(role_of, names))):
        return [name or f"unnamed {index}" for index, name in enumerate(names)]
    is_word = len(names) == 1 and width == 2 and len(cells) == 1 and " " not in names[0]
    return names if is_word else None


def _could_be_decimals(body: list[_Row]) -> bool:
    return all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells).strip()) for _, cells in body)


def _column(body: list[_Row], index: int, name: str) -> np.ndarray:
    cells = [row[index] for _, row in body]
    if not _numbers_in(cells[:20]):
        return np.array([cell.strip() for cell in cells], object)
    try:
        return np.array([_plain(cell) for cell in cells], np.float64)
    except ValueError:
        number, row = next(r for r in body if not _NUMBER.fullmatch(_plain(r[1][index])))
        raise UserError(f"line {number} has {row[index]!r} for {name!r}, not a number") from None
