"""Parquet and Arrow tables, for their own sake and for the formats that are made of them."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.data import cutting
from tfgail.data.columns import Columns, roles
from tfgail.data.request import Request


def read(path: Path, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    table = roles(columns(read_table(path, request)), request)
    return cutting.cut(table, request, one_of_many=one_of_many)


def parquet_file(path: Path) -> Any:
    return need("pyarrow.parquet", "data", "Reading Parquet").ParquetFile(path)


def read_table(path: Path, request: Request, names: list[str] | None = None) -> Any:
    """Of a Parquet file, only the columns with these `names` are read, if any are given."""
    with request.opening(path).open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PAR1"):
        with parquet_file(path) as source:
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            for chunk in (g.column(i) for g in groups for i in range(g.num_columns)):
                if names is None or chunk.path_in_schema.startswith(tuple(names)):
                    size = max(chunk.total_uncompressed_size, 4 * chunk.num_values)
                    request.spend(size, chunk.path_in_schema)
            return source.read(names)
    pyarrow = need("pyarrow", "data", "Reading Arrow")
    reader = pyarrow.ipc.open_file if start == b"ARROW1" else pyarrow.ipc.open_stream
    table = reader(pyarrow.memory_map(str(path))).read_all()
    request.spend(table.nbytes, path.name)
    return table


def flat(table: Any) -> dict[str, Any]:
    """The columns by name, with each field of a structure as `whole/part`."""
    found = dict(zip(table.column_names, table.columns, strict=True))
    while nested := [name for name, x in found.items() if str(x.type).startswith("struct")]:
        whole = found.pop(nested[0])
        for field, part in zip(whole.type, whole.flatten(), strict=True):
            found[f"{nested[0]}/{field.name}"] = part
    return found


def columns(table: Any) -> Columns:
    return {name: functools.partial(array_of, x, name) for name, x in flat(table).items()}


def array_of(column: Any, name: str = "a column") -> np.ndarray:
    """Lists within the column become further axes."""
    values = column.combine_chunks() if hasattr(column, "combine_chunks") else column
    shape = [len(values)]
    while hasattr(values := getattr(values, "storage", values), "value_lengths"):
        lengths = np.unique(values.value_lengths().to_numpy(zero_copy_only=False))
        if len(lengths) > 1 or values.null_count:
            raise UserError(f"the rows of {name!r} differ in length")
        shape.append(int(lengths[0]) if len(lengths) else 0)
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def row_of(column: Any, row: int) -> np.ndarray:
    return array_of(column[row : row + 1])[0]
