"""Infers the roles of a tuple's fields, such as (state, action, reward, next_state, done)."""

from typing import Any

import numpy as np

from tfgail.core.errors import UserError
from tfgail.data.interpret import evidence
from tfgail.data.request import Request
from tfgail.data.table import Table, is_ragged


def roles_by_position(table: Table, request: Request) -> dict[str, tuple[str, ...]]:
    """Returns the columns of each role, or nothing if the fields follow no convention.

    The observation comes first. A field that repeats it one step later is the next observation,
    and the first other field is the action. Then come the reward and the end flags.
    """
    fields: dict[str, list[str]] = {}
    for name in table.columns:
        if name[0].isdigit():
            fields.setdefault(name.partition("/")[0], []).append(name)
    first, *rest = fields
    table.columns[fields[first][0]]()  # A fault in the observations is named, and not passed over.
    arrays = {field: _first_array(table, names) for field, names in fields.items()}
    observations = arrays[first]
    if not rest or observations is None or observations.dtype == bool:
        return {}
    alike = [x for x in rest if arrays[x] is not None and arrays[x].shape == observations.shape]
    linked = [x for x in alike if _follows(observations, arrays[x])]
    later = linked or [x for x in alike if x != rest[0] and observations.ndim > 1]
    found = {"observations": first} | ({"next_observations": later[0]} if later else {})
    rest = [x for x in rest if x not in later[:1]]
    if not rest or arrays[rest[0]] is None:
        return {}
    found["actions"], *rest = rest
    # A dict among the later fields is the step's info.
    scalars = [x for x in rest if fields[x] == [x] and arrays[x] is not None]
    is_flag = {x: bool(np.isin(arrays[x], (0, 1)).all()) for x in scalars}
    numbers = [x for x in scalars if arrays[x].dtype != bool]
    rewards = [x for x in numbers if not is_flag[x]] or numbers[: len(scalars) > 1]
    flags = [x for x in scalars if x not in rewards]
    is_backward = observations.ndim == 1 and arrays[found["actions"]].ndim > 1
    is_unclear = len(scalars) == 1 and numbers and not rewards and not arrays[numbers[0]].all()
    if len(rewards) > 1 or len(flags) > 2 or is_backward or is_unclear:
        return {}
    if len(scalars) == 1 and numbers:
        rewards, flags = numbers, []
    found |= dict(zip(["rewards"], rewards, strict=False))
    found |= dict(zip(["terminals", "timeouts"], flags, strict=False))
    order = ", ".join(
        f"{field} = {role}" for role, field in sorted(found.items(), key=lambda x: x[1])
    )
    request.warn(
        f"The fields have no names, and are read as {order}. --column ROLE=N changes that."
    )
    return {role: tuple(fields[field]) for role, field in found.items()}


def _first_array(table: Table, names: list[str]) -> Any:
    """Returns a field's first array, or None if it holds neither numbers nor text."""
    try:
        array = table.columns[names[0]]()
    except UserError:
        return None
    array = np.concatenate(list(array)) if is_ragged(array) else array
    return array if array.dtype != object or isinstance(array.flat[0], str) else None


def _follows(observations: np.ndarray, later: np.ndarray) -> bool:
    fractions = [evidence.linked_fraction(observations, later, axis) for axis in (0, 1)]
    return any((x or 0) >= 0.5 for x in fractions[: 1 + (observations.ndim > 2)])
