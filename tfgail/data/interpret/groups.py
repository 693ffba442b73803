"""Regroups tables whose containers do not line up with their episodes."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from tfgail.core.frames import has_image_shape
from tfgail.data.interpret import selections
from tfgail.data.names import role_of
from tfgail.data.request import Request, abbreviated
from tfgail.data.table import Scope, Table, natural_key, table_of

_SPLITS = {"train", "val", "valid", "validation", "eval", "test"}


def regrouped(tables: Iterable[Table], request: Request) -> Iterator[Table]:
    """Joins files that hold one step each, and splits tables that hold a group for each episode."""
    for (is_step, folder), run in itertools.groupby(
        tables, lambda x: (_is_step(x, request), x.folder)
    ):
        if not is_step:
            for table in run:
                yield from _by_prefix(table, request)
            continue
        request.note("Axes", "one file for each step")
        steps = [{name: _item(load()) for name, load in x.columns.items()} for x in run]
        fields = {name: [step.get(name) for step in steps] for name in steps[0]}
        yield table_of(fields, request, scope=Scope.FILE, axes="time", folder=folder)


def _item(value: Any) -> Any:
    return value if value.ndim else value.item()


def _shapes_of(role: str, table: Table, request: Request) -> list[tuple[int, ...]]:
    names = list(table.shapes)
    given = [x for item in request.choices.get(role, ()) for x in selections.matching(item, names)]
    usual = None if given else selections.usual(role, names)
    return [table.shapes[name] for name in (usual.names if usual else given)]


def _is_step(table: Table, request: Request) -> bool:
    """Returns whether one of several files has no axis of time that its arrays could share."""
    if table.scope is not Scope.FILE or table.axes or table.listed:
        return False
    observations, actions = (_shapes_of(x, table, request) for x in ("observations", "actions"))
    if not observations or not actions or max(map(len, actions)) > 1:
        return False
    if not all(actions):
        return True
    misfits = [x for x in observations if x and x[0] - actions[0][0] not in (0, 1)]
    return bool(misfits) and all(len(x) < 2 or has_image_shape(x) for x in observations)


def _by_prefix(table: Table, request: Request) -> Iterator[Table]:
    """Columns such as "monday/obs" and "tuesday/obs" belong to separate recordings."""
    names = list(table.columns)
    wanted = {item.lower() for item in request.choices.get("observations", ())}
    prefixes = set()
    for parts in (name.split("/") for name in names):
        is_start = [x.lower() in wanted if wanted else role_of(x) == "observations" for x in parts]
        if any(is_start):
            prefixes.add("".join(f"{part}/" for part in parts[: is_start.index(True)]))
    if table.defaults or not prefixes or "" in prefixes or selections.usual("actions", names):
        yield table
        return
    if others := [name for name in names if not name.startswith(tuple(prefixes))]:
        request.note("Left out", ", ".join(abbreviated(others, 8)))
    if "train/" in prefixes and {prefix[:-1] for prefix in prefixes} <= _SPLITS:
        prefixes = {f"{request.split_among(sorted(x[:-1] for x in prefixes), 'train')}/"}
    for prefix in sorted(prefixes, key=natural_key):
        own = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
        yield dataclasses.replace(
            table,
            columns={key: table.columns[name] for key, name in own.items()},
            shapes={key: table.shapes[name] for key, name in own.items() if name in table.shapes},
            scope=Scope.FILE if len(prefixes) > 1 else table.scope,
            place=": ".join(filter(None, (table.place, prefix[:-1]))),
        )
