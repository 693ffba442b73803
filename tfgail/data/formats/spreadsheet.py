"""Excel workbooks. Each sheet is read as the table that saving it as CSV would give."""

import csv
import dataclasses
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.data.formats import text_table
from tfgail.data.formats.text_layout import NoTableError
from tfgail.data.interpret import selections
from tfgail.data.request import Request, abbreviated
from tfgail.data.table import Scope, Table


def read(path: Path, request: Request) -> Iterator[Table]:
    """Yields a table for each sheet that has observations. Several are one episode or more each."""
    request.note("Format", "Excel")
    openpyxl = need("openpyxl", "data", "Reading a spreadsheet")
    with zipfile.ZipFile(path) as archive:
        request.spend(sum(member.file_size for member in archive.infolist()), path.name)
    tables: dict[str, Table] = {}
    # openpyxl warns of styles and extensions that it does not know.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in (x for x in sheets if x.sheet_state == "visible"):
            try:
                text = _as_text(sheet, request)
                (tables[sheet.title],) = text_table.read(text, request, is_own=True)
            except NoTableError:
                continue
            except UserError as error:
                raise UserError(f"sheet {sheet.title!r}: {error}") from None
    if not tables:
        raise UserError(
            "none of its sheets has rows of numbers. If its cells are formulas, open and save it "
            "in a spreadsheet program, which stores their values"
        )
    used = {title: x for title, x in tables.items() if _has_observations(x, request)} or tables
    if others := [repr(sheet.title) for sheet in sheets if sheet.title not in used]:
        request.note("Left out", f"the sheets {', '.join(abbreviated(others))}")
    for title, table in used.items():
        table = dataclasses.replace(table, folder=path.parent)
        if len(used) > 1:
            table.scope, table.place, table.name = Scope.FILE, f"sheet {title!r}", title
        yield table


def _as_text(sheet: Any, request: Request) -> Path:
    path = request.scratch_file("sheet.csv")
    sheet.reset_dimensions()  # Some programs write a wrong size.
    rows = []
    for row in sheet.iter_rows(values_only=True):
        request.spend(16 * len(row) + 64, sheet.title)
        rows.append(row)
    width = max(map(len, rows), default=0)
    request.spend(width * len(rows), sheet.title)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows((*row, *[None] * (width - len(row))) for row in rows)
    return path


def _has_observations(table: Table, request: Request) -> bool:
    names = list(table.columns)
    if items := request.choices.get("observations"):
        return all(selections.matching(item, names) for item in items)
    return selections.usual("observations", names) is not None
