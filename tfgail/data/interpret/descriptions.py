"""Reads what a table says about its numbers: their names, their units and their rate."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from tfgail.core.episode import Nest
from tfgail.data import units
from tfgail.data.elements import Alignment, Elements
from tfgail.data.interpret.selections import Selection
from tfgail.data.names import RATE_NAMES, canonical, role_of
from tfgail.data.request import Request
from tfgail.data.table import ESCAPED_SLASH, Table, is_ragged


def declared_rate(table: Table) -> float | None:
    """Returns the rate that the format or a single number such as `fps` gives."""
    if table.rate:
        return table.rate
    single = [x for x, shape in table.shapes.items() if shape in ((), (1,))]
    names = [x for x in single if canonical(x) in (*RATE_NAMES, "dt")]
    return rate_among({name: table.columns[name]() for name in names}) if names else None


def rate_among(settings: Mapping[str, Any]) -> float | None:
    """Returns the rate that one of a recording's settings gives, such as `fps` or `dt`."""
    found = {canonical(str(key)): value for key, value in settings.items()}
    for name in (*RATE_NAMES, "dt"):
        # A "rate" far below 1 is more likely a learning rate.
        value, least = np.ravel(found.get(name, ())), 0 if name == "dt" else 0.1
        if value.size == 1 and value.dtype.kind in "iuf" and least < value[0] < np.inf:
            return float(f"{1 / value[0] if name == 'dt' else value[0]:.6g}")
    return None


def declared_in(attributes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Returns a `Table`'s `elements` and `units`, from the attributes of each of its arrays."""
    keys = {
        "elements": ("names", "columns", "labels", "joint_names", "column_names"),
        "units": ("units", "unit"),
    }
    return {
        field: {
            column: texts
            for column, own in attributes.items()
            for key in reversed(spellings)
            if key in own and (texts := _texts(own[key]))
        }
        for field, spellings in keys.items()
    }


def _texts(value: Any) -> list[str]:
    """Returns a text or a list of them. LeRobot may wrap the list, or map each to its index."""
    if isinstance(value, Mapping):
        if all(isinstance(index, int) for index in value.values()):
            return sorted(value, key=value.__getitem__)
        value = list(value.values())
    if isinstance(value, str | bytes):
        return [value.decode(errors="replace") if isinstance(value, bytes) else str(value)]
    is_list = isinstance(value, list | tuple) or np.ndim(value) > 0
    return [text for item in value for text in _texts(item)] if is_list else []


def described(
    role: str, nest: Nest, parts: Mapping[str, Any], table: Table, selection: Selection
) -> Elements:
    """Returns the names and units of a nest that was assembled from the arrays in `parts`."""
    found = Elements()
    columns = [(parts[key], name) for key, name in selection.parts]
    for path, leaf in tree.flatten_with_path(nest):
        own = [x for x in columns if x[0] is leaf][:1] or columns
        pieces = [_column(role, x, name, table, selection, len(own) > 1) for x, name in own]
        names = [name for piece, _ in pieces for name in piece]
        measures = [unit for _, piece in pieces for unit in piece]
        key = "/".join(map(str, path))
        if len(set(names)) < len(names) and len(names) == len(own):  # As "force (left)" makes
            names, measures = [name for _, name in own], []
        is_repeat = len(path) > 0 and len(names) == 1 and own[0][1] not in table.elements
        if len(set(names)) == len(names) and not is_repeat and not all(map(_is_generic, names)):
            found.names[key] = names
        if any(measures):
            found.units[key] = measures
    return found


def aligned(role: str, own: Elements, request: Request) -> Alignment:
    """Returns what brings a table's numbers to the order and units of the earlier tables."""
    key = ("elements", role)
    known = request.decisions.get(key, own)
    alignment = Alignment(own, known, role, "an earlier file", is_chosen=role in request.choices)
    request.decisions[key] = alignment.result
    for change in alignment.changes:
        request.note("Aligned", change)
    return alignment


def is_description(name: str) -> bool:
    """Returns whether a column holds the names or units of another."""
    return name.startswith(("names/", "units/")) or name.endswith(("_names", "_units"))


def _is_generic(name: str) -> bool:
    """Returns whether a name such as "obs_3" or "base_action[1]" says only where it was stored."""
    stem = re.sub(r"[\W\d_]+$", "", name)
    return not stem or role_of(stem) is not None or (name.endswith("]") and "action" in stem)


def _column(
    role: str, array: Any, name: str, table: Table, selection: Selection, is_joined: bool
) -> tuple[list[str], list[str | None]]:
    """Returns a name and a unit for each number of a column, or nothing if it has neither."""
    sample = array[0][None] if is_ragged(array) else array
    if sample.dtype.kind not in "biuf":
        return [], []
    label, unit = units.split(name.replace(ESCAPED_SLASH, "/"))
    whole, *part = re.split(r"[/.]", label, maxsplit=1)
    label = part[0] if part and role_of(whole) else label
    is_single = sample.ndim <= table.scalar_rank
    width = 1 if is_single else sample.shape[-1]
    names = _listed(table, table.elements, "names", role, name)
    measures = [units.spelled(x) for x in _listed(table, table.units, "units", role, name)]
    if cuts := selection.slices.get(name):
        names = [x for cut in cuts for x in names[cut]]
        measures = measures if len(measures) == 1 else [x for cut in cuts for x in measures[cut]]
    if len(names) != width:
        numbered = [f"{label}[{index}]" for index in range(width)] if is_joined else []
        names = [label] if is_single else numbered
    if len(measures) != width:
        measures = (measures if len(measures) == 1 else [unit]) * width
    return names, measures


def _listed(
    table: Table, declared: Mapping[str, Any], what: str, role: str, name: str
) -> list[str]:
    """The format may declare them, or an array such as `action_names` lie beside the column."""
    if name in declared:
        return list(declared[name])
    spellings = [f"{what}/{name}", f"{name}_{what}", f"{name.removesuffix('s')}_{what}"]
    spellings += [f"{role[:-1]}_{what}"] if role_of(name) else []
    for column in spellings:
        if column in table.columns and len(table.shapes.get(column, (0, 0))) < 2:
            return _texts(table.columns[column]().tolist())
    return []
