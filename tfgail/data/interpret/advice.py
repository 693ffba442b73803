"""Tells the user which columns took which role, and which flags would choose others."""

import re
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from tfgail.data import images
from tfgail.data.interpret.descriptions import is_description
from tfgail.data.interpret.selections import Selection, usual
from tfgail.data.names import (
    OPTIONAL_ROLES,
    canonical,
    is_bookkeeping,
    role_of,
    suggests_action,
    suggests_image,
)
from tfgail.data.request import Request, abbreviated
from tfgail.data.table import ESCAPED_SLASH, Table

# Columns that start so describe another step, or are notes.
_ASIDES = ("next", "prev", "last_", "infos/", "info/", "metadata/", "processed_")
_BOOKKEEPING = re.compile(r"unnamed \d+|(.*_)?(id|index|timestamp|date|seed|notes?)")


def contents(table: Table) -> str:
    """Returns a clause that says what the table holds."""
    if _is_unnamed(table):
        return f"it has {len(table.columns)} columns without names"
    return "it holds " + (", ".join(abbreviated(list(map(repr, table.columns)), 40)) or "nothing")


def how_to_name(table: Table) -> str:
    """Returns what the table holds, and the flags that would name its columns."""
    names = list(table.columns)
    if _is_unnamed(table):
        example = f"observations=0:{len(names) - 1} --column actions={len(names) - 1}"
        if table.positional:
            example = "observations=0 --column actions=1"
        elif files := [name for name in names if _names_image_files(table, name)]:
            numbers = [name for name in names if name not in files] or ["N"]
            example = f"observations={files[0]} --column actions={numbers[0]}"
        return f"{contents(table)}. Name them, counting from 0, as in --column {example}"
    example = "--column observations=NAME,NAME --column actions=NAME"
    free = [x for x in names if not role_of(x) or _names_image_files(table, x)]
    free = [name for name in free if not _BOOKKEEPING.fullmatch(name.lower())]
    free = [name for name in free if not canonical(name).startswith(_ASIDES)]
    actions = [name for name in free if suggests_action(name)]
    others = [name for name in free if name not in actions]
    if 0 < len(others) <= 12 and usual("actions", names):
        example = _flag("observations", others)
    elif 0 < len(others) <= 12 and actions:
        example = f"{_flag('observations', others)} {_flag('actions', actions)}"
    return f"{contents(table)}. Say which is which, as in {example}"


def report(plan: Mapping[str, Selection], table: Table, request: Request) -> None:
    """Notes the roles and the unused columns, and warns of any that may have been meant for use."""
    request.note("Roles", "; ".join(f"{role} = {_shown(x.names)}" for role, x in plan.items()))
    roles = {name: role for role, selection in plan.items() for name in selection.names}
    if unused := [name for name in table.columns if name not in roles]:
        request.note("Left out", _shown(unused))
    left_out = [x for x in table.columns if x not in roles or roles[x] in OPTIONAL_ROLES]
    left_out = [x for x in left_out if not canonical(x).startswith(_ASIDES)]
    left_out = [x for x in left_out if not is_bookkeeping(x) and not is_description(x)]
    left_out = [x for x in left_out if all(table.shapes.get(x, (1,)) or (0,))]
    stems = {
        re.sub(r"\d+$", "", canonical(x)) for x in plan["observations"].names if x[-1].isdigit()
    }
    suspects = {
        "images": [x for x in left_out if _is_image(x, table)],
        "observations": [x for x in left_out if canonical(x).startswith(tuple(stems - {""}))],
        "actions": list(filter(suggests_action, left_out)),
    }
    for kind, missed in suspects.items():
        role = "actions" if kind == "actions" else "observations"
        if missed and role not in request.choices:
            used = plan[role].names if role in plan else []
            request.warn(
                f"These look like {kind}, and are left out: {_shown(missed)}. "
                f"To use them, give {_flag(role, [*used, *missed])}."
            )


def _flag(role: str, names: Sequence[str]) -> str:
    return "--column " + shlex.quote(f"{role}={','.join(names)}".replace(ESCAPED_SLASH, "/"))


def _shown(names: Sequence[str]) -> str:
    return ", ".join(abbreviated(names, 8)).replace(ESCAPED_SLASH, "/")


def _is_unnamed(table: Table) -> bool:
    return len(table.columns) > 1 and all(name.split("/")[0].isdigit() for name in table.columns)


def _is_image(name: str, table: Table) -> bool:
    is_shaped = images.may_hold_images(table.shapes.get(name, ()), np.uint8)
    return is_shaped or suggests_image(name) or _names_image_files(table, name)


def _names_image_files(table: Table, name: str) -> bool:
    return table.first_cells.get(name, "").strip().lower().endswith(images.SUFFIXES)
