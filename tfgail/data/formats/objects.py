"""Python containers, from a pickle or from the caller: lists and dicts of episodes or arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import cutting
from tfgail.data.columns import Columns, columns_of, is_list, role_of, roles
from tfgail.data.formats import bare, openrl
from tfgail.data.pickles import Record
from tfgail.data.request import Request


def read(content: Any, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    content = _opened(content)
    if isinstance(content, Mapping):
        if openrl.recognises(content):
            return openrl.read(content, request)
        if _holds_episodes(content, request):
            return read(list(content.values()), request)
        if count := _listed_episodes(content):
            parts = (_part(content, index, count) for index in range(count))
            return cutting.one_each((columns_of(part, request) for part in parts), request)
        table = roles(columns_of(content, request), request)
        return cutting.cut(table, request, one_of_many=one_of_many)
    if is_list(content):
        if all(isinstance(item, Episode) for item in content):
            return list(content)
        if _is_step(_opened(content[0])):
            return read(_by_key(content, request), request, one_of_many=one_of_many)
        items = (_episode(item, index, request) for index, item in enumerate(content))
        return cutting.one_each(items, request)
    if isinstance(content, np.ndarray):
        return bare.read(content, request, one_of_many=one_of_many)
    raise UserError(f"it holds a {type(content).__name__}, and neither episodes nor named arrays")


def _opened(item: Any) -> Any:
    if isinstance(item, np.ndarray) and item.dtype == object and not item.ndim:  # np.save(a dict)
        item = item.item()
    return item.fields if isinstance(item, Record) else item


def _episode(item: Any, index: int, request: Request) -> Columns:
    item = _opened(item)
    if is_list(item) and len(item) and isinstance(item[0], Mapping):
        item = _by_key(item, request)
    if isinstance(item, np.ndarray) and item.ndim == 2:
        request.spend(item.nbytes, f"episode {index}")
        return bare.numbered(item)
    if not isinstance(item, Mapping):
        raise UserError(f"episode {index}: it is a {type(item).__name__}, not a dict of arrays")
    return columns_of(item, request)


def _by_key(steps: Any, request: Request) -> dict[Any, list[Any]]:
    request.spend(8 * len(steps) * len(steps[0]), "steps")
    return {key: [step[key] for step in steps] for key in steps[0]}


def _is_step(item: Any) -> bool:
    """A dict with a single reward or action is one step, and not an episode."""
    return isinstance(item, Mapping) and any(
        role_of(str(key)) in ("rewards", "actions") and np.isscalar(value)
        for key, value in item.items()
    )


def _holds_episodes(content: Mapping[Any, Any], request: Request) -> bool:
    """Whether every value is a dict, under a key that names no column."""
    named = {item.split("/")[0] for items in request.choices.values() for item in items}
    return bool(content) and all(
        isinstance(_opened(value), Mapping) and not role_of(str(key)) and key not in named
        for key, value in content.items()
    )


def _listed_episodes(content: Mapping[Any, Any]) -> int:
    """The count of episodes where each key has a list with one array for each; otherwise 0."""
    for key, value in content.items():
        role = role_of(str(key))
        if role and is_list(value) and all(map(_has_rows, value)):
            lengths = {len(item) for item in value}
            if len(lengths) > 1 or (role in ("rewards", "terminals") and lengths - {1}):
                return len(value)
    return 0


def _has_rows(value: Any) -> bool:
    return is_list(value) or getattr(value, "ndim", 0) > 0


def _part(content: Mapping[Any, Any], index: int, count: int) -> dict[Any, Any]:
    return {
        key: value[index]
        for key, value in content.items()
        if _has_rows(value) and len(value) == count
    }
