"""Parquet and Arrow tables, for their own sake and for the formats that are made of them."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfgail.core.errors import UserError
from tfgail.data.request import Request
from tfgail.data.table import Columns, Table, ragged


def read(path: Path, request: Request) -> Iterator[Table]:
    """Yields the table of a Parquet or Arrow file."""
    request.note("Format", "Parquet or Arrow")
    yield Table(columns(read_table(path, request)))


def column_names(path: Path) -> list[str]:
    """Returns the names of a Parquet file's columns, without reading them."""
    return pq.read_schema(path).names


def read_table(path: Path, request: Request, names: list[str] | None = None) -> Any:
    """Reads a file. Of a Parquet file, it reads only the columns with these `names`, if given."""
    with request.opening(path).open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PAR1"):
        with pq.ParquetFile(path) as source:
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            for chunk in (g.column(i) for g in groups for i in range(g.num_columns)):
                if names is None or chunk.path_in_schema.startswith(tuple(names)):
                    size = max(chunk.total_uncompressed_size, 4 * chunk.num_values)
                    request.spend(size, chunk.path_in_schema)
            return source.read(names)
    reader = pa.ipc.open_file if start == b"ARROW1" else pa.ipc.open_stream
    table = reader(pa.memory_map(str(path))).read_all()
    request.spend(table.nbytes, path.name)
    return table


def flat(table: Any) -> dict[str, Any]:
    """Returns the columns by name, with each field of a structure as `whole/part`."""
    found: dict[str, Any] = {}

    def add(name: str, column: Any) -> None:
        if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
            lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            for field, part in zip(lists.type.value_type, lists.values.flatten(), strict=True):
                add(f"{name}/{field.name}", pa.ListArray.from_arrays(lists.offsets, part))
            return
        if not pa.types.is_struct(column.type):
            found[name] = column
            return
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        if parts.keys() == {"bytes", "path"}:  # An image of Hugging Face's, inline or as a file
            found[name] = parts["path" if parts["bytes"].null_count else "bytes"]
            return
        for key, part in parts.items():
            add(f"{name}/{key}", part)

    for name, column in zip(table.column_names, table.columns, strict=True):
        add(name, column)
    return found


def columns(table: Any) -> Columns:
    """Returns a function for each column, which converts it to NumPy."""
    return {name: functools.partial(array_of, x, name) for name, x in flat(table).items()}


def array_of(column: Any, name: str = "a column") -> np.ndarray:
    """Returns a column whose lists are further axes, or arrays of their own if they differ."""
    if pa.types.is_binary(column.type):  # Images may be more than one chunk can hold.
        return ragged(column.to_pylist())
    values = column.combine_chunks() if hasattr(column, "combine_chunks") else column
    values = getattr(values, "storage", values)
    if not hasattr(values, "value_lengths"):
        return values.to_numpy(zero_copy_only=False)
    if values.null_count:
        raise UserError(f"some rows of {name!r} are empty")
    lengths = values.value_lengths().to_numpy(zero_copy_only=False)
    inner = array_of(values.flatten(), name)
    if len(np.unique(lengths)) > 1:
        return ragged([inner[a:b] for a, b in itertools.pairwise([0, *np.cumsum(lengths)])])
    return inner.reshape(len(lengths), lengths[0] if len(lengths) else 0, *inner.shape[1:])
