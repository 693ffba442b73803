"""Reads what a table says about its steps: whether they succeeded, and when they were taken."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import clocks, number_text, units
from tfgail.data.interpret.selections import Selection
from tfgail.data.names import ANNOTATIONS, HELD_OUT_SPLITS, SPELLINGS, canonical
from tfgail.data.request import ALL_SPLITS, Request
from tfgail.data.table import Table, is_ragged, ragged

_TRUE = {*number_text.TRUE, "1", "1.0", "y", "t", "ok", "pass", "passed", *SPELLINGS["success"]}
_FALSE = {*number_text.FALSE, "0", "0.0", "n", "f", *SPELLINGS["failure"]}
_BLANK = {"", "none", "nan", "null", "n/a", "-"}


def read(plan: Mapping[str, Selection], table: Table, request: Request) -> dict[str, Any]:
    """Returns the outcomes and the times. A usual name counts only if its values fit."""
    columns = {role: plan[role].names[0] for role in ANNOTATIONS if role in plan}
    counters = [x for x in table.columns if x[:1] in "tT" and canonical(x) in ("t", "time")]
    if counters:
        columns.setdefault("timestamp", counters[0])
    found: dict[str, Any] = {}
    for role, name in columns.items():
        is_chosen = role in request.choices
        try:
            column = table.columns[name]()
            if role == "split":
                found |= _in_other_split(column, request)
            elif role != "timestamp":
                found[role] = _outcomes(column, name)
            elif (times := _times(column, name, table, is_chosen=is_chosen)) is not None:
                found[role] = times
        except UserError as error:
            if is_chosen:
                raise
            what = {"timestamp": "The rate", "split": "The split"}.get(role, "Success")
            request.warn(f"{what} is not known: {error}.")
    return found


def _in_other_split(values: Any, request: Request) -> dict[str, np.ndarray]:
    """Returns where a column of "train", "val" and the like names a split that is not wanted."""
    wanted = request.options.split or "train"
    if wanted == ALL_SPLITS or is_ragged(values) or values.dtype.kind not in "OSU":
        return {}
    words = np.char.lower(values.astype(str))
    is_known = np.isin(words, ("train", *HELD_OUT_SPLITS, wanted.lower()))
    return {"split": words != wanted.lower()} if is_known.all() else {}


def _outcomes(values: Any, name: str) -> np.ndarray:
    """Returns a column of successes or failures as 1 and 0, with NaN where it says nothing."""
    if is_ragged(values):
        return ragged([_outcomes(row, name) for row in values])
    values = np.asarray(values)
    if values.dtype.kind in "OSU":
        words = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.flat]
        words = [str(word).strip().lower() for word in words]
        numbers = [1 if x in _TRUE else 0 if x in _FALSE else np.nan for x in words]
        odd = [x for x in words if x not in _TRUE and x not in _FALSE and x not in _BLANK]
        values = np.reshape(numbers, values.shape)
    else:
        odd = values[(values != 0) & (values != 1) & (values == values)].tolist()
    if odd:
        raise UserError(f"{name!r} must be true or false, and holds {odd[0]!r:.40}")
    return values.astype(np.float32)


def succeeded(arrays: Mapping[str, Any], *, finished: bool) -> bool | None:
    """An episode succeeded if any step did. One that is unfinished may yet have."""
    for role in ("success", "failure"):
        values = np.ravel(arrays.get(role, ()))
        if values.dtype.kind == "f" and not np.isnan(values).all():
            if (values == 1).any():
                return role == "success"
            return role == "failure" if finished else None
    return None


def without_strict_outcomes(episodes: list[Episode], request: Request) -> list[Episode]:
    """Forgets a simulator's own flag, such as `infos/success`, if it rejects most episodes.

    That is a strict test of the task, and not the recorder's verdict: people open Adroit's door
    and push the T into place, and mostly stop just short of it.
    """
    name = request.decisions.get(("order", "success"), [""])[0]
    failed = sum(episode.success is False for episode in episodes)
    is_simulators = name.startswith(("info/", "infos/", "info.", "next."))
    if "success" in request.choices or not is_simulators or 2 * failed <= len(episodes):
        return episodes
    request.note(
        "Values",
        f"only {len(episodes) - failed} of {len(episodes)} episodes meet the simulator's {name}, "
        f"so it is not taken for a verdict on them (--column success={name})",
    )
    return [dataclasses.replace(episode, success=None) for episode in episodes]


def _times(values: Any, name: str, table: Table, *, is_chosen: bool) -> np.ndarray | None:
    """Returns a column of times in seconds, or None if it holds no times in a known unit."""
    if is_ragged(values):
        rows = [_times(row, name, table, is_chosen=is_chosen) for row in values]
        return None if any(row is None for row in rows) else ragged(rows)
    unit = units.spelled(next(iter(table.units.get(name, ())), None)) or units.split(name)[1]
    seconds = clocks.seconds_of(values, "s" if unit is None and name.endswith("_s") else unit)
    is_meant = is_chosen or units.factor(unit or "", "s")
    if seconds is None and is_meant and np.size(values) > 1:
        raise UserError(
            f"{name!r} holds no times in a known unit. Save plain numbers, with their unit in the "
            "column's name, as in 'time (ms)'"
        )
    return seconds
