"""Decides which columns are the observations, the actions, the rewards and the end marks."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfgail.core.episode import Nest
from tfgail.core.errors import UserError, nearest
from tfgail.core.frames import Frames
from tfgail.data.interpret import advice, annotations, selections, tuples, values
from tfgail.data.interpret.selections import Selection
from tfgail.data.names import (
    ANNOTATIONS,
    NESTED_ROLES,
    OPTIONAL_ROLES,
    SPELLINGS,
    canonical,
    is_bookkeeping,
)
from tfgail.data.request import Request
from tfgail.data.table import ESCAPED_SLASH, Scope, Table, is_ragged, ragged

# The arrays of one table, by role.
Arrays = dict[str, Nest]
_TUPLE_PART = re.compile(r"_index_(\d+)")
_ONE_NUMBER = re.compile(r"(.+)\[(-?\d+)\]")
_LIMBS = r"(?:(?:left|right|mobile|base|chassis|arm|gripper|hand|head|neck|torso|waist|lift)_?)+"
_LIMB_ACTION = re.compile(rf"{_LIMBS}[._]?actions?|actions?[._]{_LIMBS}")


def read_roles(table: Table, request: Request) -> Arrays:
    """Reads the columns that have a role: those that the user named, or else the usual ones."""
    key = ("roles", tuple(table.columns), table.scope)
    if key not in request.decisions or table.positional:
        request.decisions[key] = _plan(table, request)
    arrays: Arrays = {}
    plan = request.decisions[key]
    alignments = {}
    for role, selection in plan.items():
        if role in ANNOTATIONS:
            continue
        try:
            parts = {part: table.columns[name]() for part, name in selection.parts}
        except UserError:
            if role in OPTIONAL_ROLES and role not in request.choices:
                continue
            raise
        if role not in ("episode", *OPTIONAL_ROLES):
            parts = {
                k: values.decoded(parts[k], name, table, request) for k, name in selection.parts
            }
        for part, name in selection.parts if selection.slices else ():
            parts[part] = _sliced(parts[part], name, selection.slices.get(name), table.scalar_rank)
        arrays[role] = _assembled(parts, selection, table.scalar_rank)
        if role in ("observations", "actions"):
            own = annotations.described(role, arrays[role], parts, table, selection)
            alignments[role] = annotations.aligned(role, own, request)
    for role in NESTED_ROLES:
        if role in arrays:
            arrays[role] = alignments[role.removeprefix("next_")](arrays[role])
    arrays |= _annotations(plan, table, request)
    if (going := arrays.pop("not_done", None)) is not None:
        ended = ragged([x == 0 for x in going]) if is_ragged(going) else going == 0
        arrays.setdefault("terminals", ended)
    return arrays


def _annotations(plan: dict[str, Selection], table: Table, request: Request) -> Arrays:
    """A column with such a usual name counts only if its values fit."""
    columns = {role: plan[role].names[0] for role in ANNOTATIONS if role in plan}
    clocks = [x for x in table.columns if x[:1] in "tT" and canonical(x) in ("t", "time")]
    if clocks:
        columns.setdefault("timestamp", clocks[0])
    found = {}
    for role, name in columns.items():
        is_chosen = role in request.choices
        try:
            column = table.columns[name]()
            if role != "timestamp":
                found[role] = annotations.outcomes(column, name)
            elif (times := annotations.times(column, name, table, is_chosen=is_chosen)) is not None:
                found[role] = times
        except UserError as error:
            if is_chosen:
                raise
            if role != "timestamp":
                request.warn(f"Which episodes succeeded is not known: {error}.")
    return found


def _sliced(array: Any, name: str, slices: Sequence[slice] | None, scalar_rank: int) -> Any:
    """Returns those parts of a column's last axis, one after another."""
    if not slices:
        return array
    if is_ragged(array):
        return ragged([_sliced(row, name, slices, 1) for row in array])
    width = array.shape[-1] if array.ndim > scalar_rank else 0
    for cut in slices:
        if not range(width)[cut] or any(abs(end or 0) > width for end in (cut.start, cut.stop)):
            ends = ":".join("" if end is None else str(end) for end in (cut.start, cut.stop))
            raise UserError(
                f"{name!r} has {width or 'no list of'} numbers for each step, so it has no "
                f"[{ends}]. They are counted from 0, and the end is not included"
            )

    def cut_out(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[..., cut] for cut in slices], -1)

    return array.map(cut_out) if isinstance(array, Frames) else cut_out(array)


def _plan(table: Table, request: Request) -> dict[str, Selection]:
    names = tuple(table.columns)
    plan = {
        role: _named(role, items, table, request)
        for role, items in request.choices.items()
        if not request.one_of_several or _applies(role, items, names)
    }
    request.applied.update(plan)
    defaults = table.defaults
    if "observations" not in plan:
        if table.positional:
            defaults = tuples.roles_by_position(table, request)
        elif by_spec := selections.by_spec(names, request.observation_spec):
            plan["observations"] = by_spec
    # The usual next observations would not match observations that were chosen another way.
    skipped = {"next_observations"} if "observations" in plan else set()
    skipped |= set(OPTIONAL_ROLES) if table.scope is Scope.EPISODE else set()
    spec = request.observation_spec
    in_spec = set(spec) if isinstance(spec, Mapping) else set()
    for role, items in defaults.items():
        if role not in plan and (free := _unused(items, plan)):
            plan[role] = selections.sensed(selections.keyed(free), in_spec)
    # Later roles go first: "obs2" is the next observation before it is a column of the observation.
    for role in reversed(SPELLINGS):
        if role not in {*plan, *skipped, *ANNOTATIONS} and (
            usual := selections.usual(role, _unused(names, plan))
        ):
            plan[role] = selections.sensed(usual, in_spec)
    for role in ANNOTATIONS:
        if role not in plan and (usual := selections.usual(role, _unused(names, plan))):
            plan[role] = usual
    if "actions" in plan and "actions" not in request.choices:
        plan["actions"] = _with_other_limbs(plan["actions"], _unused(names, plan), table)
    elif "actions" in plan and table.joins_actions:
        plan["actions"] = dataclasses.replace(plan["actions"], joined=True)
    if "observations" not in plan:
        raise UserError(f"it has no 'observations'; {advice.how_to_name(table)}")
    for role in OPTIONAL_ROLES:
        shape = table.shapes.get(plan[role].names[0], (1,)) if role in plan else (1,)
        if role not in request.choices and not 0 < len(shape) <= 3:
            del plan[role]
    plan = {role: _in_first_order(role, plan[role], request) for role in SPELLINGS if role in plan}
    advice.report(plan, table, request)
    return plan


def _with_other_limbs(actions: Selection, unused: list[str], table: Table) -> Selection:
    """Adds such arrays as Mobile ALOHA's `base_action`, unless the action holds them already."""
    others = [name for name in unused if _LIMB_ACTION.fullmatch(canonical(name))]
    if not others or actions.nested:
        return actions
    own = [table.columns[name]() for name in actions.names]
    if not all(_is_plain(x, own[0]) for x in own):
        return actions
    whole, parts = np.column_stack(own), list(actions.parts)
    for name in others:
        if _is_plain(limb := table.columns[name](), whole):
            limb = limb.reshape(len(limb), -1)
            starts = range(whole.shape[1] - limb.shape[1] + 1) if limb.any() else ()
            if not any(np.allclose(whole[:, i : i + limb.shape[1]], limb) for i in starts):
                parts.append((name, name))
    return Selection(tuple(parts), joined=True) if len(parts) > len(own) else actions


def _is_plain(array: Any, like: Any) -> bool:
    """Returns whether an array has a number or a vector for each row of `like`."""
    is_numbers = isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size > 0
    return is_numbers and array.ndim in (1, 2) and len(array) == len(like)


def _unused(names: tuple[str, ...], plan: dict[str, Selection]) -> list[str]:
    taken = {name for selection in plan.values() for name in selection.names}
    return [name for name in names if name not in taken]


def _applies(role: str, items: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """Returns whether a --column is meant for this source, and not for another of several."""
    wholes = [one[1] if (one := _ONE_NUMBER.fullmatch(item)) else item for item in items]
    pairs = zip(items, wholes, strict=True)
    if all(selections.matching(x, names) or selections.matching(y, names) for x, y in pairs):
        return True
    has_usual_names = any(selections.usual(x, names) for x in (role, "observations"))
    return not has_usual_names and all(selections.at_positions(item, names) for item in items)


def _named(role: str, items: tuple[str, ...], table: Table, request: Request) -> Selection:
    names, selected = tuple(table.columns), []
    slices: dict[str, list[slice]] = {}
    asked_for: set[str] = set()
    for item in items:
        found = selections.matching(item, names) or selections.at_positions(item, names)
        cuts = request.slices.get((role, item))
        if not found and (one := _ONE_NUMBER.fullmatch(item)):
            found, index = selections.matching(one[1], names), int(one[2])
            cuts = [slice(index, index + 1 or None)]
            if len(found) == 1:
                cuts = slices.get(found[0], []) + cuts
        if cuts and not found:  # A table has a column for each number, as in obs_0, obs_1.
            found = selections.matching(f"{item}_[0-9]*", names)
        if not found:
            raise UserError(
                f"it has no {item!r} for the {role}; {advice.contents(table)}."
                + nearest(item, names)
            )
        if cuts and len(found) > 1:
            if any(len(table.shapes.get(name, (0,))) > table.scalar_rank for name in found):
                raise UserError(f"{item!r} stands for several arrays, so slice one of {found}")
            found = _sliced(np.array([found]), item, cuts, 1)[0].tolist()
        elif cuts:
            slices[found[0]] = cuts
        selected += found
        if is_bookkeeping(item) or selections.at_positions(item, names):
            asked_for.update(map(canonical, found))
    chosen = selections.keyed(list(dict.fromkeys(selected)))
    if role in NESTED_ROLES:  # A group's name or a pattern does not ask for its bookkeeping.
        chosen = selections.sensed(chosen, asked_for)
    return dataclasses.replace(chosen, slices=slices)


def _in_first_order(role: str, selection: Selection, request: Request) -> Selection:
    """Files of one folder may list the same columns in different orders."""
    order = [canonical(name) for name in selection.names]
    first = request.decisions.setdefault(("order", role), order)
    if sorted(first) == sorted(order):
        parts = sorted(selection.parts, key=lambda part: first.index(canonical(part[1])))
        return dataclasses.replace(selection, parts=tuple(parts))
    if len(first) == len(order) > 1 and not selection.nested and role not in request.choices:
        raise UserError(f"its {role} are {order}, and those of an earlier file are {first}")
    return selection


def _assembled(parts: dict[str, Any], selection: Selection, scalar_rank: int) -> Nest:
    """One array stays one, a table's columns of single numbers become a vector, others a dict."""
    arrays = list(parts.values())
    if selection.nested:
        return _nested(parts)
    if len(arrays) == 1:
        return arrays[0]
    if selection.joined and all(_is_plain(x, arrays[0]) for x in arrays):
        return np.column_stack(arrays)
    if selection.joined and len({len(x) for x in arrays}) > 1:
        raise UserError(f"its {' and '.join(selection.names)} differ in their number of steps")
    if all(x.shape == arrays[0].shape and x.ndim == scalar_rank for x in arrays):
        if all(x.dtype.kind in "biuf" for x in arrays):
            is_float = any(x.dtype.kind == "f" for x in arrays)
            with np.errstate(over="ignore"):
                return np.stack(arrays, -1, dtype=np.float32 if is_float else None)
        if all(is_ragged(x) and x[0].ndim == 1 for x in arrays):
            return ragged([np.stack(row, -1) for row in zip(*arrays, strict=True)])
    plain = {re.sub(r"\W", "_", key): array for key, array in parts.items()}
    return plain if len(plain) == len(parts) else parts


def _nested(parts: dict[str, Any]) -> Nest:
    nest: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for path, array in parts.items():
        key, _, rest = path.partition("/")
        if rest and key not in parts:
            groups.setdefault(key, {})[rest] = array
        else:
            nest[path] = array
    nest |= {key: _nested(group) for key, group in groups.items()}
    if all(map(_TUPLE_PART.fullmatch, nest)):
        return tuple(nest[f"_index_{index}"] for index in range(len(nest)))
    return {key.replace(ESCAPED_SLASH, "/"): part for key, part in nest.items()}
