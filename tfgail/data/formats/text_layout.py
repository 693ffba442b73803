"""Finds the separator, the header and the first row of a table in text."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from tfgail.core.errors import UserError
from tfgail.data import images
from tfgail.data.names import role_of
from tfgail.data.number_text import is_number, is_vector

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_ROWS = 400
_NO_ROWS = "it is text with no rows of numbers, so it has no steps or its format is unknown"
_UNIT = re.compile(
    r"[\[(].*[])]|-?|.*[/°%^²].*|[kcmµn]?[msgnv]|rad|deg|hz|px|nm|bool|int|float|units?", re.I
)
# A row's cells, with the numbers of its first and last lines.
Row = tuple[int, int, list[str]]


class NoTableError(UserError):
    """Text in which no table was found."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a table is written.

    Attributes:
        separator: The character between cells. A space stands for any run of white space.
        names: The columns' names, or their positions if there is no header.
        header: The header's cells, or an empty list.
        body: The first rows of data.
        units: The cells of a row of units beside the header, or an empty list.
    """

    separator: str
    names: list[str]
    header: list[str]
    body: list[Row]
    units: list[str] = dataclasses.field(default_factory=list)


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yields the rows that are not empty. A quoted cell may span lines."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader, before = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        if "".join(cells).strip(' "' + "".join(_SEPARATORS)):
            yield before + 1, reader.line_num, cells
        before = reader.line_num


def trimmed(cells: list[str]) -> list[str]:
    """Returns a row without its empty cells at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def is_value(cell: str) -> bool:
    """Returns whether a cell holds a number, an array or an image's path, and so is not a name."""
    cell = cell.strip()
    if cell[:1] in ("[", "(") and not re.search(r"\d", cell):
        return False
    return is_number(cell) or is_vector(cell) or cell.lower().endswith(images.SUFFIXES)


def find_layout(
    text: str, *, is_whole: bool, header: bool | None, decimal: str | None, separator: str = ""
) -> Layout:
    """Returns the layout of the table that starts with `text`.

    Args:
        text: The file's beginning.
        is_whole: Whether that is all of the file. Otherwise its last row may be cut short.
        header: Whether the user said that there is a header, or None.
        decimal: The decimal mark that the user gave, or None.
        separator: The separator, if it is known.
    """
    samples = {}
    for each in _SEPARATORS:
        rows = list(itertools.islice(rows_of(io.StringIO(text, newline=""), each), _SAMPLE_ROWS))
        samples[each] = rows if is_whole or len(rows) < 3 else rows[:-1]
    if not samples[","]:
        raise NoTableError("its format is unknown")
    separator = separator or max(_SEPARATORS, key=lambda x: _score(samples[x]))
    rows = samples[separator]
    tail = [cells for _, _, cells in rows[-20:][len(rows[-20:]) // 2 :]]
    width = max(len(trimmed(cells)) for cells in tail)
    typed = [
        i
        for i in range(width)
        if 2 * sum(is_value("".join(x[i : i + 1])) for x in tail) >= len(tail)
    ]
    first = _first_data_row(rows, width, typed)
    if first is None:
        raise NoTableError(_NO_ROWS)
    above = [cells for _, _, cells in rows[:first]]
    found = [] if header is False else _header_among(above, width)
    if not found and (header or (header is None and _is_numbered_header(rows[first:], width))):
        found, first = rows[first][2], first + 1
    body = rows[first:]
    if not body:
        raise NoTableError(_NO_ROWS)
    names = _names(found, width)
    is_split = separator == "," and width == 2 and _could_be_decimals(body)
    if is_split and (len(names) == 1 or (not found and decimal == "comma")):
        # It is one column with decimal commas.
        return Layout(";", names[:1], found, [(a, b, [",".join(x)]) for a, b, x in body])
    if is_split and not found and decimal is None:
        raise UserError(
            f"line {body[0][0]} could be two whole numbers, or one with a decimal comma. Add a "
            "header, or give --decimal point or --decimal comma"
        )
    if len(set(names)) < len(names):
        raise UserError(f"two of its columns are named {max(names, key=names.count)!r}")
    return Layout(separator, names, found, body, _units_among(above, found))


def _units_among(rows: list[list[str]], header: list[str]) -> list[str]:
    for cells in ([cell.strip() for cell in row] for row in rows if row is not header):
        if header and len(cells) >= len(trimmed(header)) and all(map(_UNIT.fullmatch, cells)):
            return cells
    return []


def _score(rows: list[Row]) -> tuple[bool, bool, bool, float, bool]:
    """The right separator cuts no array apart, fits the header, and leaves the most values."""
    sample = [trimmed(cells) for _, _, cells in rows[-6:]]
    cells = [cell.strip() for row in sample for cell in row]
    width = len(sample[-1]) if sample else 0
    is_intact = all(cell.count("[") == cell.count("]") and '"' not in cell for cell in cells)
    has_header = any(len(x) == width and _role_count(x) for x in (trimmed(y) for *_, y in rows[:9]))
    values = sum(is_value(cell) and (is_number(cell) or not _is_bare_list(cell)) for cell in cells)
    is_even = len({len(row) for row in sample}) == 1
    return is_intact, width > 1, has_header, values / max(len(cells), 1), is_even


def _role_count(cells: list[str]) -> int:
    """Counts the cells that are a role's usual name, perhaps with a number."""
    return sum(bool(role_of(re.sub(r"[\W\d_]+$", "", cell))) for cell in cells)


def _is_bare_list(cell: str) -> bool:
    return is_vector(cell) and cell[-1:] not in ("]", ")")


def _first_data_row(rows: list[Row], width: int, typed: list[int]) -> int | None:
    """A title has fewer cells than the table, and a header has no values where the table does."""
    for index, (_, _, cells) in enumerate(rows):
        if len(cells) < width or cells[0].lstrip().startswith("#"):
            continue
        if typed and 2 * sum(is_value(cells[i]) for i in typed) > len(typed) - (width > 2):
            if 2 * len(trimmed(cells)) > width:
                return index
        elif not typed and width > 1 and any(role_of(x) == "actions" for x in cells):
            return index + 1  # A table of words alone
        elif (
            not typed
            and width == 1
            and len(rows) > 3
            and len({x[2][0] for x in rows}) <= len(rows) / 2
        ):
            return int(bool(role_of(cells[0])))
    return None


def _header_among(rows: list[list[str]], width: int) -> list[str]:
    """Of the rows above the data, the header is the one that is neither a title nor units."""

    def fits(cells: list[str]) -> bool:
        names = trimmed(cells)
        is_word = len(cells) == 1 and width == 2 and " " not in cells[0].strip()
        return len(names) >= width or (len(names) > 2 and any(map(role_of, names))) or is_word

    def rank(cells: list[str]) -> tuple[int, bool, bool]:
        names = [cell.strip() for cell in trimmed(cells)]
        is_units = all(map(_UNIT.fullmatch, names))
        return 0 if is_units else _role_count(names), len(set(names)) == len(names), not is_units

    return max(filter(fits, reversed(rows)), key=rank, default=[])


def _is_numbered_header(rows: list[Row], width: int) -> bool:
    """pandas writes 0, 1, 2 and so on above columns that have no names."""
    cells = [cell.strip() for cell in trimmed(rows[0][2])]
    has_index = cells[0] == ""
    numbers = cells[has_index:]
    starts = (0, 1) if len(numbers) > 2 else (0,)
    if len(rows) < 2 or not any(
        numbers == [str(i + x) for i in range(len(numbers))] for x in starts
    ):
        return False
    marked = [[bool(re.search(r"[^\d\s-]", x)) for x in cells] for _, _, cells in rows[1:]]
    if (
        has_index
        or any(map(all, zip(*marked, strict=False)))
        or (width > 3 and any(map(any, marked)))
    ):
        return True
    if width > 2:
        raise UserError(
            f"line {rows[0][0]} could number the columns (--header yes) or be a step "
            "(--header no). Give the flag that is right"
        )
    return False


def _names(header: list[str], width: int) -> list[str]:
    names = [" ".join(cell.strip().lstrip("#").split()) for cell in trimmed(header)]
    names = names[1:] if len(names) > width and not names[0] else names  # NumPy's "# "
    if names and not names[0] and all(map(str.isdigit, names[1:])):
        return ["unnamed 0", *map(str, range(len(names) - 1))]
    if all(map(str.isdigit, names)):
        return [str(index) for index in range(width)]
    return [name or f"unnamed {index}" for index, name in enumerate(names)]


def _could_be_decimals(body: list[Row]) -> bool:
    return all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells).strip()) for _, _, cells in body)
