"""Regroups tables whose containers do not line up with their episodes."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfgail.core.frames import has_image_shape
from tfgail.data.interpret import selections
from tfgail.data.interpret.descriptions import declared_rate
from tfgail.data.names import HELD_OUT_SPLITS, role_of
from tfgail.data.request import Request, abbreviated
from tfgail.data.table import Scope, Table, natural_key, table_of

_SPLITS = {"train", *HELD_OUT_SPLITS}
_EPISODE = r"(?:ep|episode|demo|traj|trajectory|run)[_-]?"
_NUMBER_LAST = re.compile(rf"(?P<rest>\D+?)[_/-]?(?:{_EPISODE})?(?P<number>\d+)", re.I)
_NUMBER_FIRST = re.compile(rf"(?:{_EPISODE})?(?P<number>\d+)[_-](?P<rest>\D+)", re.I)


def regrouped(tables: Iterable[Table], request: Request) -> Iterator[Table]:
    """Joins files that hold one step each, and splits tables that hold a group for each episode."""
    for (is_step, folder), run in itertools.groupby(
        tables, lambda x: (_is_step(x, request), x.folder)
    ):
        if not is_step:
            for table in run:
                yield from _by_prefix(_by_number(table, request), request)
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


def _by_number(table: Table, request: Request) -> Table:
    """Renames arrays such as "states_3" and "actions_3", if they are episodes, to "3/states"."""
    groups: dict[int, dict[str, str]] = {}
    for name in table.shapes if table.scope is not Scope.EPISODE else ():
        if match := _NUMBER_LAST.fullmatch(name) or _NUMBER_FIRST.fullmatch(name):
            groups.setdefault(int(match["number"]), {})[match["rest"]] = name
    wanted = {role: request.choices.get(role) for role in ("observations", "actions")}
    shapes: list[list[tuple[int, ...]]] = [[], []]
    for group in groups.values():
        for found, (role, items) in zip(shapes, wanted.items(), strict=True):
            own = [x for x in group if (x in items if items else role_of(x) == role)]
            found += [table.shapes[group[x]] for x in own[:1]]
    observations, actions = shapes
    if len(groups) < 2 or len(observations) < len(groups) or not all(observations):
        return table
    if any(wanted[role] and not found for role, found in zip(wanted, shapes, strict=True)):
        return table
    if len(actions) < len(groups) and (actions or len({x[0] for x in observations}) == 1):
        return table
    if len({x[0] for x in observations}) == 1:
        # They could also be the columns of a table, or agents who share their steps.
        numbered = {name for group in groups.values() for name in group.values()}
        shared = [x for name, x in table.shapes.items() if name not in numbered and role_of(name)]
        is_shared = any(x and observations[0][0] - x[0] in (0, 1) for x in shared)
        if is_shared or len(set(observations)) > 1 or observations[0][1:] in ((), (1,)):
            return table
        first = next(iter(groups.values()))
        flags = " ".join(
            f"--column '{role_of(own)}={re.sub('[0-9]+', '*', name)}'"
            for own, name in first.items()
            if role_of(own) in wanted
        )
        request.note("Axes", f"each number is an episode ({flags} puts them side by side)")
    renamed = {name: f"episode {n}/{own}" for n, x in groups.items() for own, name in x.items()}
    return dataclasses.replace(
        table,
        columns={new: table.columns[name] for name, new in renamed.items()},
        shapes={new: table.shapes[name] for name, new in renamed.items()},
        rate=declared_rate(table),
    )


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
        split = request.split_among(sorted(x[:-1] for x in prefixes), "train")
        prefixes = prefixes if split is None else {f"{split}/"}
    for prefix in sorted(prefixes, key=natural_key):
        own = {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
        yield dataclasses.replace(
            table,
            columns={key: table.columns[name] for key, name in own.items()},
            shapes={key: table.shapes[name] for key, name in own.items() if name in table.shapes},
            scope=Scope.FILE if len(prefixes) > 1 else table.scope,
            place=": ".join(filter(None, (table.place, prefix[:-1]))),
            name=prefix[:-1],
        )
