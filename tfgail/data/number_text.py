"""Parses numbers and vectors that were written as text, with either decimal mark."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfgail.core.errors import UserError

TRUE, FALSE = ("true", "yes"), ("false", "no")
_SPACES = "[ '\u2019\u00a0\u202f]"


def _grammar(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d?(({group}|{_SPACES})\d\d)*\d?(({group}|{_SPACES})\d\d\d)+"
    digits = rf"(({grouped}|\d+)({decimal}\d*)?|{decimal}\d+)(e[-+]?\d+)?"
    return rf"^[-+]?({digits}|nan|inf|infinity)$"


_GRAMMARS = {"point": _grammar(r"\.", ","), "comma": _grammar(",", r"\.")}
_NUMBER = re.compile("|".join(_GRAMMARS.values()))
_WRAPPERS = re.compile(
    r"\b(?:np\.|numpy\.|torch\.)?(?:array|tensor|u?int\d+|float\d+|bool_?)(?=\()"
    r"|,\s*(?:dtype|device|requires_grad)=[\w.:']+"
)
_VECTOR = re.compile(r"(?:[-+\d.,;\s\[\]()]|(?<=[\d.])e|nan|inf|true|false)+")
_PUNCTUATION = str.maketrans("[](),;", "      ")


class CellError(UserError):
    """A cell that is not what its column holds. The caller adds where it lies."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def is_number(cell: str) -> bool:
    """Returns whether a cell is a number with either decimal mark, or a Boolean."""
    cell = cell.strip().lower().replace("\u2212", "-")
    return bool(_NUMBER.match(cell)) or cell in TRUE or cell in FALSE


def are_numbers(cells: list[str]) -> bool:
    """Returns whether a column's cells are mostly numbers. "Yes", "no" and "maybe" are words."""
    count = sum(map(is_number, cells))
    has_digits = any(character.isdigit() for cell in cells for character in cell)
    return count == len(cells) or (has_digits and 2 * count >= len(cells))


def is_vector(cell: str) -> bool:
    """Returns whether a cell is a list or an array of numbers, as Python or NumPy prints it."""
    cell = _WRAPPERS.sub("", cell.lower())
    return bool(_VECTOR.fullmatch(cell)) and (
        cell.lstrip()[:1] in ("[", "(") or len(cell.translate(_PUNCTUATION).split()) > 1
    )


def decimal_marks(cells: Any) -> set[str]:
    """Returns the decimal marks, "point" and "comma", that some cell can only be read with."""
    point, comma = _readable(_cleaned(cells))
    shown = {"point": point & ~comma, "comma": comma & ~point}
    return {mark for mark, where in shown.items() if where.any()}


def parse_numbers(cells: Any, default_mark: str | None) -> np.ndarray:
    """Returns a column of text as float64. An empty cell is NaN.

    Args:
        cells: An Arrow array of strings.
        default_mark: The decimal mark to assume where the column itself does not show it, as with
            "1,470", or None if that is not known.

    Raises:
        CellError: A cell is not a number, or has two readings.
    """
    cells = _cleaned(cells)
    for words, digit in ((TRUE, "1"), (FALSE, "0"), (("",), "nan")):
        cells = pc.if_else(pc.is_in(cells, pa.array(words)), digit, cells)
    point, comma = _readable(cells)
    if not (point | comma).all():
        raise CellError(int(np.argmin(point | comma)), "not a number")
    if not point.all() and not comma.all():
        row = max(np.argmin(point), np.argmin(comma))
        raise CellError(int(row), "and other rows of that column have another decimal mark")
    mark: str | None = "point" if point.all() else "comma"
    marked = _matches(cells, "[.,]") if point.all() and comma.all() else np.zeros(1, bool)
    if marked.any() and (mark := default_mark) is None:
        raise CellError(
            int(np.argmax(marked)),
            "which could have a decimal mark or a thousands separator. Say which the file's "
            "decimal mark is, with --decimal point or --decimal comma",
        )
    cells = pc.replace_substring_regex(
        cells, rf"{_SPACES}|^\+|\{',' if mark == 'point' else '.'}", ""
    )
    return np.asarray(pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()))


def parse_vector(cell: str) -> np.ndarray:
    """Returns the array that a cell prints, or raises a `ValueError` that says why it cannot."""
    if "..." in cell:
        raise ValueError("which was cut short with '...' when it was printed; save the full values")
    text = _WRAPPERS.sub("", cell.lower()).replace("true", "1").replace("false", "0").strip()
    if re.fullmatch(r"\([\d.,]+\)", cell.strip()) and not re.search(r",.*[,.]|\..*,|,\)", cell):
        raise ValueError("which could be a vector or an accountant's negative number")
    if ";" in text and "." not in text:
        text = text.replace(",", ".")
    elif re.search(r"\d,\d", text) and re.search(r"\d,?\s+[-\d]", text):
        if "." in text:
            raise ValueError("whose commas could separate numbers or thousands")
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    try:
        values = np.array(text.translate(_PUNCTUATION).split(), np.float64)
        depth = text[: len(text) - len(text.lstrip("[( \n"))].count("[")
        if depth < 2:
            return values if "[" in text or values.size != 1 else values[0]
        codes = np.frombuffer(text.encode(), np.uint8)
        levels = np.cumsum((codes == ord("[")).astype(int) - (codes == ord("]")))
        counts = np.append(np.bincount(levels[codes == ord("[")])[1:], values.size)
        rows = re.findall(r"\[([^\[\]]*)\]", text)
        (_,) = {len(row.translate(_PUNCTUATION).split()) for row in rows}
        return values.reshape(counts[1:] // counts[:-1])
    except ValueError:
        raise ValueError("not an array of numbers") from None


def _cleaned(cells: Any) -> Any:
    return pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), "\u2212", "-")


def _readable(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    return _matches(cells, _GRAMMARS["point"]), _matches(cells, _GRAMMARS["comma"])


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)
