"""The `imitation` package's .npz and its Hugging Face folder. Its pickles are plain `objects`."""

import functools
import json
from pathlib import Path

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import cutting
from tfgail.data.columns import Columns
from tfgail.data.formats import arrow
from tfgail.data.request import Request, inside


def is_archive(columns: Columns) -> bool:
    return {"obs", "acts", "indices", "terminal"} <= columns.keys()


def read_archive(columns: Columns, request: Request) -> list[Episode]:
    """Joined episodes of T + 1 observations, whose actions are cut at `indices`."""
    cuts, terminal = columns["indices"]().astype(np.int64), columns["terminal"]()
    if len(terminal) != len(cuts) + 1:
        raise UserError(
            f"'indices' make {len(cuts) + 1} episodes, but 'terminal' has {len(terminal)}"
        )
    starts = np.zeros(len(actions := columns["acts"]()), bool)
    starts[cuts] = True
    terminals = np.zeros(len(actions), bool)
    terminals[np.append(cuts, 0) - 1] = terminal
    table = {"observations": columns["obs"](), "actions": actions, "terminals": terminals}
    table |= {"rewards": columns["rews"]()} if "rews" in columns else {}
    return cutting.cut(table | {"episode_starts": starts}, request)


def recognises(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def read(folder: Path, request: Request) -> list[Episode]:
    """Arrow files with one row for each episode."""
    files = json.loads((folder / "state.json").read_bytes())["_data_files"]
    tables = (arrow.read_table(inside(folder, file["filename"]), request) for file in files)
    return cutting.one_each(
        (
            {name: functools.partial(arrow.row_of, table[name], row) for name in table.column_names}
            for table in tables
            for row in range(len(table))
        ),
        request,
    )
