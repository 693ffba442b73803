"""Decodes cells that stand for something else: numbers, vectors, image files and their bytes."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfgail.core.errors import UserError
from tfgail.data import images, number_text
from tfgail.data.request import Request
from tfgail.data.table import Table, is_ragged, ragged, to_array

_SAMPLE_SIZE = 50
_FILE_NAME = re.compile(r".+\.(npy|npz|pkl|pt|mp4|avi|mov|bin|pcd|ply|exr|gif|wav|h5|json)", re.I)
# Digits with a unit or punctuation, such as "50%", "1.5 m" or "2024-01-02", or a dict of them.
_QUANTITY = re.compile(r"[^\w]{0,2}\d[\d\W]*[^\W\d]{0,3}(/[a-z]\d?)?|\{.*:\s*[-\d\[].*\}", re.S)


def decoded(values: Any, name: str, table: Table, request: Request) -> Any:
    """Returns a column as numbers, as `Frames`, or as text if it really is text."""
    if not isinstance(values, np.ndarray) or not values.size or not values.ndim:
        return values
    if _holds_image_files(values):
        request.note("Values", f"{name} holds image files")
        return images.encoded(len(values), lambda start, stop: values[start:stop], repr(name))
    if is_ragged(values):
        return ragged([decoded(row, name, table, request) for row in values])
    if values.dtype.kind not in "OSU" or not isinstance(values.flat[0], str | bytes):
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    cells = [_text(cell) for cell in values.flat]
    parsed = None if table.typed else _parsed(cells, name, table, request)
    if parsed is None:
        return np.array(cells, object).reshape(values.shape)
    if values.ndim == 1:
        return parsed
    if isinstance(parsed, np.ndarray):
        return parsed.reshape(*values.shape, *parsed.shape[1:])
    width = values.shape[1]
    return ragged([parsed[start : start + width] for start in range(0, len(cells), width)])


def _text(cell: Any) -> str:
    return (
        cell.decode(errors="replace")
        if isinstance(cell, bytes)
        else ""
        if cell is None
        else str(cell)
    )


def _holds_image_files(values: np.ndarray) -> bool:
    first = values[0]
    if isinstance(first, np.ndarray) and first.dtype == np.uint8 and first.ndim == 1:
        first = first[:8].tobytes() if len(first) > 60 else b""
    return isinstance(first, bytes) and images.is_encoded(first)


def _parsed(cells: list[str], name: str, table: Table, request: Request) -> Any:
    """Returns what most of the cells stand for, or None if that is just their text."""
    sample = [x.strip() for x in cells[:: -(-len(cells) // _SAMPLE_SIZE)] if x.strip()]

    def mostly(test: Any) -> bool:
        return 2 * sum(map(bool, map(test, sample))) > len(sample)

    if mostly(lambda cell: cell.lower().endswith(images.SUFFIXES)):
        request.note("Values", f"{name} names image files")
        return images.from_files(_image_paths(cells, name, table, request))
    try:
        if sample and number_text.are_numbers(sample):
            request.note("Values", f"{name} holds numbers as text")
            return number_text.parse_numbers(pa.array(cells), _mark(cells, request))
        if any(map(number_text.is_vector, sample)) and mostly(
            lambda cell: number_text.is_vector(cell) or number_text.is_number(cell)
        ):
            request.note("Values", f"{name} holds arrays as text")
            return to_array([_vector(row, cell) for row, cell in enumerate(cells)], name, request)
    except number_text.CellError as error:
        cell = cells[error.row][:60]
        raise UserError(f"row {error.row} of {name!r} is {cell!r}, {error}") from None
    if mostly(_FILE_NAME.fullmatch):
        raise UserError(
            f"{name!r} holds file names such as {sample[0]!r}, and only image files are read from "
            "cells. Save the values themselves, or choose other columns with --column"
        )
    if mostly(_QUANTITY.fullmatch):
        odd = min(sample, key=number_text.is_number)
        raise UserError(
            f"{name!r} holds values such as {odd[:60]!r}, which are neither plain numbers "
            "nor words. Save them as numbers without units, or choose other columns with --column"
        )
    return None


def _mark(cells: list[str], request: Request) -> str | None:
    return request.options.decimal or (None if any("," in cell for cell in cells) else "point")


def _vector(row: int, cell: str) -> np.ndarray:
    try:
        return number_text.parse_vector(cell)
    except ValueError as error:
        raise number_text.CellError(row, str(error)) from None


def _image_paths(cells: list[str], name: str, table: Table, request: Request) -> list[Path]:
    """Finds each file inside the data set's folder, by the longest tail of its path that exists.

    Logs often hold the paths of the machine that recorded them. Arrays that come from Python
    belong to no data set, so their paths are taken as they are.
    """
    folders = [x for x in dict.fromkeys((table.folder, request.root)) if x is not None]
    if folders:  # A path may leave out the folder that holds the images.
        folders += sorted(path for path in folders[0].iterdir() if path.is_dir())[:20]
    found: dict[str, Path] = {}
    paths = []
    for cell in cells:
        *parents, file = re.split(r"[\\/]+", cell.strip())
        key = "/".join(parents)
        if key not in found:
            parts = [part for part in parents if part not in ("", ".", "..")]
            tails = [Path(*parts[start:]) for start in range(len(parts) + 1)]
            places = [[x / tail for x in folders] for tail in tails] if folders else [[Path(key)]]
            matches = next(
                filter(None, ([x for x in p if (x / file).is_file()] for p in places)), []
            )
            if len(matches) > 1 and not parts and matches[0] not in (table.folder, request.root):
                raise UserError(
                    f"{name!r} names {cell!r}, which {matches[0]} and {matches[1]} both have"
                )
            found[key] = matches[0] if matches else Path(key, "missing")
        paths.append(found[key] / file)
        if not paths[-1].is_file():
            raise UserError(
                f"{name!r} names the image {cell.strip()!r}, which is not inside "
                f"{request.root or 'the current folder'}. Put the images there, or give the folder "
                "that holds both them and the table"
            )
    return paths
