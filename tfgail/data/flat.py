"""Flat arrays with one row for each step, and flags where episodes end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError, notice
from tfgail.data import columns


def read(source: Mapping[Any, Any]) -> list[Episode]:
    table = {name: np.atleast_1d(values) for name, values in columns.named(source).items()}
    observations, steps = table.pop("observations"), len(table["actions"])
    if not steps:
        raise UserError("it has no steps")
    for name, values in table.items():
        if len(values) != steps:
            raise UserError(f"it has {len(values)} {name} for {steps} actions")

    terminals, timeouts = (_flags(table, name, steps) for name in ("terminals", "timeouts"))
    marks = np.flatnonzero(terminals | timeouts) + 1
    stops = np.union1d(marks, [steps])
    extra = len(observations) - steps
    if extra not in (0, len(stops)):
        raise UserError(
            f"it has {len(observations)} observations for {steps} actions in {len(stops)} "
            f"episodes; expected {steps}, or {steps + len(stops)} with each episode's final one"
        )

    def fields(index: int) -> dict[str, Any]:
        start, stop = stops[index - 1] if index else 0, stops[index]
        part = {name: values[start:stop] for name, values in table.items()}
        if extra:
            seen = observations[start + index : stop + index + 1]
        else:
            seen = columns.with_final(observations[start:stop], part.get("next_observations"))
        return {
            "observations": seen,
            "actions": part["actions"],
            "rewards": part.get("rewards"),
            "terminated": terminals[stop - 1],
            "truncated": timeouts[stop - 1],
        }

    episodes = columns.episodes(map(fields, range(len(stops))))
    if not len(marks):
        notice(
            "The demonstrations mark no episode ends ('terminals' or 'timeouts'), "
            "so they are read as one unfinished episode."
        )
    elif marks[-1] < steps:
        notice(
            f"The last episode stops after {steps - marks[-1]} steps without an end mark. "
            "Its steps are used, but it is left out of the expert's return."
        )
    return episodes


def _flags(table: dict[str, np.ndarray], name: str, steps: int) -> np.ndarray:
    values = table.get(name, np.zeros(steps))
    if values.size != steps or values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise UserError(f"its {name} must be one true or false value for each step")
    return values.reshape(steps).astype(bool)
