"""The `imitation` package's .npz, and the folders that Hugging Face's `datasets` saves."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tfgail.core.errors import UserError
from tfgail.data.formats import arrow
from tfgail.data.request import Request, inside
from tfgail.data.table import Columns, Table


def is_archive(columns: Columns) -> bool:
    """Returns whether an .npz has the arrays that `imitation` writes."""
    return {"obs", "acts", "indices", "terminal"} <= columns.keys()


def archive_table(columns: Columns) -> Table:
    """Returns joined episodes of T + 1 observations, whose actions are cut at `indices`."""
    cuts, terminal = columns["indices"]().astype(np.int64), columns["terminal"]()
    if len(terminal) != len(cuts) + 1:
        raise UserError(
            f"'indices' make {len(cuts) + 1} episodes, but 'terminal' has {len(terminal)}"
        )
    actions = columns["acts"]()
    starts, terminals = np.zeros((2, len(actions)), bool)
    starts[cuts] = True
    terminals[np.append(cuts, 0) - 1] = terminal
    marks: Columns = {"acts": lambda: actions, "terminal": terminals.view, "indices": starts.view}
    return Table(columns | marks, axes="time", defaults={"episode_starts": ("indices",)})


def recognises(folder: Path) -> bool:
    """Returns whether `folder` was written by `datasets.Dataset.save_to_disk`."""
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def read(folder: Path, request: Request) -> Iterator[Table]:
    """Yields the Arrow files as one table. `imitation` gives it one row for each episode."""
    request.note("Format", "Hugging Face data set")
    files = json.loads((folder / "state.json").read_bytes())["_data_files"]
    parts = [arrow.read_table(inside(folder, file["filename"]), request) for file in files]
    yield Table(arrow.columns(pa.concat_tables(parts)), folder=folder)
