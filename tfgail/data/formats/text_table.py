"""Tables in text, as programs and spreadsheets save them."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfgail.core.errors import UserError
from tfgail.data import number_text
from tfgail.data.formats.text_layout import Layout, NoTableError, Row, find_layout, rows_of, trimmed
from tfgail.data.request import Request
from tfgail.data.table import Columns, Table, to_array

_SAMPLE_BYTES = 1 << 18
_BATCH_ROWS = 20_000
_SUMMARY = re.compile(r"(grand )?totals?|sum|summe|mean|average|gesamt", re.I)
_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def read(path: Path, request: Request, *, is_own: bool = False) -> Iterator[Table]:
    """Yields the table, with columns named by its header, or numbered from 0 without one.

    Args:
        path: The file.
        request: The state of the reading.
        is_own: Whether tfgail wrote the file, and so in UTF-8 with commas and decimal points.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_BYTES * 64))
    with request.opening(path).open("rb") as file:
        sample, is_whole = file.read(_SAMPLE_BYTES), not file.read(1)
    if not is_whole and b"\0" not in sample:
        sample = sample[: sample.rfind(b"\n") + 1] or sample
    # Bytes that are valid UTF-8 are UTF-8, however well another encoding scores.
    matches = charset_normalizer.from_bytes(sample)
    match = max(matches, key=lambda x: x.encoding == "utf_8", default=None)
    if match is None:
        raise NoTableError("its format is unknown")
    encoding = {"ascii": "utf-8"}.get(match.encoding, match.encoding)
    options = request.options
    layout = find_layout(
        str(match).lstrip("\ufeff"),
        is_whole=is_whole,
        header=options.header,
        decimal="point" if is_own else options.decimal,
        separator="," if is_own else "",
    )
    text = "a sheet with" if is_own else f"text with {_SEPARATOR_NAMES[layout.separator]} and"
    request.note("Format", f"{text} {'a' if layout.header else 'no'} header (--header)")
    cells = _Cells(path, encoding, layout, request)
    if transposed := cells.transposed():
        yield transposed
        return
    names = [x for x in layout.names if x != "unnamed 0" or layout.names[1:2] != ["0"]]
    columns: Columns = {name: functools.partial(cells.column, name) for name in names}
    yield Table(
        columns,
        shapes=dict.fromkeys(names, (cells.count,)),
        first_cells=dict(zip(layout.names, layout.body[0][2], strict=False)),
        folder=path.parent,
        units={name: [x] for name, x in zip(layout.names, layout.units, strict=False) if x},
    )


class _Cells:
    """All cells of a table, by column. Numbers are parsed at once only where that is certain."""

    def __init__(self, path: Path, encoding: str, layout: Layout, request: Request) -> None:
        self._path, self._encoding, self._layout, self._request = path, encoding, layout, request
        self._samples = {
            name: [
                cells[i].strip() for _, _, cells in layout.body if "".join(cells[i : i + 1]).strip()
            ]
            for i, name in enumerate(layout.names)
        }
        self._numeric = {
            name for name, sample in self._samples.items() if number_text.are_numbers(sample)
        }
        try:
            self._columns = self._read_regular()
        except (pa.ArrowInvalid, UnicodeError):
            self._columns = self._read_row_by_row()
        self.count = len(next(iter(self._columns.values())))

    def _read_regular(self) -> dict[str, Any]:
        """Reads with Arrow's parser, which raises `ArrowInvalid` at any irregular row or cell."""
        layout = self._layout
        marks = self._marks([pa.array(self._samples[name], pa.string()) for name in self._numeric])
        mark = self._request.options.decimal or (marks.pop() if len(marks) == 1 else None)
        types = dict.fromkeys(layout.names, pa.string())
        for name in self._numeric:
            if not any(cell.isalpha() for cell in self._samples[name]):
                types[name] = pa.float64() if mark else pa.int64()
        reader = pyarrow.csv.open_csv(
            self._path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                skip_rows=layout.body[0][0] - 1,
                column_names=layout.names,
                encoding=self._encoding,
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[], decimal_point="," if mark == "comma" else "."
            ),
        )
        table = reader.read_all()
        first, last = ([str(x[i].as_py()) for x in table.columns] for i in (0, -1))
        if pa.string() in types.values() and (
            len(set(types.values())) == 1 or self._is_summary(last) or first[0].startswith("#")
        ):
            raise pa.ArrowInvalid("No typed column would show a row that is not data.")
        return dict(zip(layout.names, table.columns, strict=True))

    def _rows(self) -> Iterator[Row]:
        """Yields the rows of data, and skips comments, repeated headers and a row of totals."""
        layout, width = self._layout, len(self._layout.names)
        encoding = "utf-8-sig" if self._encoding.replace("_", "-") == "utf-8" else self._encoding
        with self._path.open(encoding=encoding, errors="replace", newline="") as file:
            rows = (row for row in rows_of(file, layout.separator) if row[0] >= layout.body[0][0])
            for row, following in itertools.pairwise(itertools.chain(rows, [None])):
                assert row is not None
                line, _, cells = row
                is_repeat = cells == layout.header and not cells[-1].isdigit()
                if is_repeat or (cells[0].startswith("#") and not cells[0][1:2].isalnum()):
                    self._request.note("Left out", "comments and repeated headers")
                elif following is None and self._is_summary(cells):
                    self._request.note("Left out", f"the summary on line {line}")
                elif len(cells) < width or (len(cells) > width and len(trimmed(cells)) > width):
                    raise UserError(
                        f"line {line} has {len(cells)} values where {width} are expected. The file "
                        "may be cut short, or use one character for both decimals and columns"
                    )
                else:
                    yield row

    def _is_summary(self, cells: list[str]) -> bool:
        label = next((cell.strip(" :") for cell in cells if cell.strip()), "")
        return bool(_SUMMARY.fullmatch(label))

    def _read_row_by_row(self) -> dict[str, Any]:
        chunks: list[list[Any]] = [[] for _ in self._layout.names]
        rows = self._rows()
        while batch := [cells for _, _, cells in itertools.islice(rows, _BATCH_ROWS)]:
            for chunk, cells in zip(chunks, zip(*batch, strict=False), strict=False):
                chunk.append(pa.array(cells, pa.string()))
        return {
            name: pa.chunked_array(chunk, pa.string())
            for name, chunk in zip(self._layout.names, chunks, strict=True)
        }

    def _marks(self, columns: list[Any]) -> set[str]:
        return {mark for cells in columns for mark in number_text.decimal_marks(cells)}

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        """The mark that the user gave, or the only one that any cell shows."""
        if self._request.options.decimal:
            return self._request.options.decimal
        samples = [pa.array(self._samples[name], pa.string()) for name in self._numeric]
        texts = [
            x
            for name, x in self._columns.items()
            if name in self._numeric and x.type == pa.string()
        ]
        marks = self._marks(samples + texts)
        if len(marks) == 1:
            self._request.note("Values", f"the decimal mark is a {min(marks)} (--decimal)")
        return marks.pop() if len(marks) == 1 else "" if not marks else None

    def _mark_for(self, name: str) -> str | None:
        """With no evidence, "1.470" has a decimal point unless the table may be European."""
        if self._decimal_mark != "":
            return self._decimal_mark
        cells = self._columns[name].to_pylist()
        has_whole = any(cell.strip().lstrip("-").isdigit() for cell in cells)
        is_doubtful = self._layout.separator == ";" or (has_whole and self._layout.separator != ",")
        return None if is_doubtful or any("," in cell for cell in cells) else "point"

    def column(self, name: str) -> np.ndarray:
        """Returns a column as float64 if it mostly holds numbers, and otherwise as text."""
        cells = self._columns[name]
        if cells.type != pa.string():
            return cells.to_numpy().astype(np.float64, copy=False)
        if name not in self._numeric:
            return np.array([cell.strip() for cell in cells.to_pylist()], object)
        try:
            return number_text.parse_numbers(cells, functools.partial(self._mark_for, name))
        except number_text.CellError as error:
            line = next(itertools.islice(self._rows(), error.row, None))[0]
            cell = cells[error.row].as_py().strip()
            raise UserError(f"line {line} has {cell!r} for {name!r}, {error}") from None

    def transposed(self) -> Table | None:
        """Returns a table whose rows are its columns, if each row holds arrays of its own size."""
        if self._layout.header or not 2 <= self.count <= 8 or len(self._columns) <= self.count:
            return None
        rows = [cells for _, _, cells in self._layout.body]
        if not all(cell.strip().startswith("[") for cell in rows[0]):
            return None
        try:
            arrays = [[number_text.parse_vector(cell) for cell in trimmed(row)] for row in rows]
        except ValueError:
            return None
        sizes = [{array.shape for array in row} for row in arrays]
        if any(len(size) > 1 for size in sizes) or len(set.union(*sizes)) == 1:
            return None
        self._request.note("Axes", "each line holds one field, and each cell one step")
        columns: Columns = {
            str(index): functools.partial(to_array, row, str(index), self._request)
            for index, row in enumerate(arrays)
        }
        return Table(columns, positional=True)
