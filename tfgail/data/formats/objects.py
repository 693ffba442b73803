"""Python containers, from a pickle, from JSON or from the caller."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data.formats import openrl
from tfgail.data.interpret.descriptions import rate_among
from tfgail.data.names import role_of
from tfgail.data.pickles import Record
from tfgail.data.request import Request, abbreviated
from tfgail.data.table import Scope, Table, is_list, outline, table_of

_MAX_TUPLE_FIELDS = 8
_MAX_DEPTH = 6
_MAX_AGENTS = 4
_MAIN_ROLES = ("observations", "actions", "rewards")
_ZERO_IF_ABSENT = ("rewards", "terminals", "timeouts", "episode_starts", "episode_ends")


def read(
    content: Any, request: Request, scope: Scope = Scope.STEPS, depth: int = 0
) -> Iterator[Table]:
    """Yields the tables in nested dicts, lists, tuples and arrays."""
    request.spend(1000, "its lists")  # A small pickle can repeat one list without end.
    content = _opened(content)
    if depth > _MAX_DEPTH:
        raise UserError("its lists are nested too deeply to be episodes")
    if isinstance(content, Mapping):
        yield from _read_mapping(content, request, scope, depth)
    elif is_list(content):
        yield from _read_list(content, request, scope, depth)
    elif np.ndim(content) in (2, 3) and isinstance(content, np.ndarray):
        yield _numbered(content, request, scope)
    elif hasattr(content, "shape"):
        raise UserError(
            f"it is an array of shape {content.shape}, and not [step, column] or "
            "[episode, step, column]"
        )
    else:
        raise UserError(f"it is a {type(content).__name__}, and neither episodes nor named arrays")


def _opened(item: Any) -> Any:
    """Returns objects that have named fields as dicts."""
    if isinstance(item, np.ndarray):
        if item.dtype.names:
            return {name: item[name] for name in item.dtype.names}
        return _opened(item.item()) if item.dtype == object and not item.ndim else item
    if isinstance(item, Record):
        return item.fields
    if isinstance(item, collections.deque):
        return list(item)
    if hasattr(item, "_asdict"):
        return item._asdict()
    if hasattr(item, "columns") and hasattr(item, "to_numpy"):  # A data frame
        return {name: item[name].to_numpy() for name in item.columns}
    if dataclasses.is_dataclass(item) and not isinstance(item, Episode):
        return {name: value for name, value in vars(item).items() if value is not None}
    return item


def _numbered(array: np.ndarray, request: Request, scope: Scope) -> Table:
    request.spend(array.nbytes, "its array")
    columns = {str(index): array[..., index].view for index in range(array.shape[-1])}
    shapes = dict.fromkeys(columns, array.shape[:-1])
    return Table(dict(columns), scope, shapes=shapes, scalar_rank=array.ndim - 1)


def _read_mapping(
    content: Mapping[Any, Any], request: Request, scope: Scope, depth: int
) -> Iterator[Table]:
    if openrl.recognises(content):
        yield from openrl.read(content, request)
        return
    if _is_data_frame(content):
        content = {name: list(cells.values()) for name, cells in content.items()}
    if inner := _wrapped_data(content, request):
        # The keys are the names of episodes, or wrap the data beside its settings.
        if others := [str(key) for key in content if key not in inner]:
            request.note("Left out", ", ".join(abbreviated(others)))
        items = list(inner.values())
        rate = rate_among({key: x for key, x in content.items() if np.isscalar(x)})
        for table in read(items if len(items) > 1 else items[0], request, scope, depth + 1):
            yield dataclasses.replace(table, rate=table.rate or rate)
    else:
        yield table_of(content, request, scope=scope)


def _is_data_frame(content: Mapping[Any, Any]) -> bool:
    """pandas writes each column to JSON as a dict from the rows' numbers to the cells."""
    if not all(isinstance(cells, Mapping) and cells for cells in content.values()):
        return False
    indices = {tuple(map(str, cells)) for cells in content.values()}
    return len(indices) == 1 and all(map(str.isdigit, indices.pop()))


def _has_roles(content: Mapping[Any, Any], request: Request) -> bool:
    """Returns whether the dict's own keys name observations or actions."""
    named = {item.split("/")[0] for items in request.choices.values() for item in items}
    return any(role_of(str(key)) in ("observations", "actions") or key in named for key in content)


def _wrapped_data(content: Mapping[Any, Any], request: Request, depth: int = 0) -> dict[Any, Any]:
    """Returns the values that hold steps or episodes, unless the dict has roles of its own."""

    def holds_data(value: Any) -> bool:
        request.spend(1000, "its dicts")
        first = _opened(outline(value)[1])
        if is_list(value) and len(value) > 0 and _is_tuple(value[0]):
            return True
        return isinstance(first, Mapping) and (
            _has_roles(first, request) or bool(_wrapped_data(first, request, depth + 1))
        )

    if depth > 2 or _has_roles(content, request):
        return {}
    return {key: x for key, value in content.items() if holds_data(x := _opened(value))}


def _form(value: Any) -> tuple[Any, ...]:
    shape, innermost = outline(value)
    return shape, isinstance(innermost, Mapping)


def _is_tuple(item: Any) -> bool:
    """Returns whether `item` is the fields of one step or episode, and not a list of them."""
    if not is_list(item) or not 2 <= len(item) <= _MAX_TUPLE_FIELDS:
        return False
    fields = [_opened(field) for field in item]
    if all(isinstance(field, Mapping) for field in fields) or all(map(_is_tuple_of_arrays, fields)):
        return False
    forms = [_form(field) for field in fields]
    if isinstance(item, tuple):
        return any(shape or is_dict for shape, is_dict in forms) or isinstance(fields[-1], bool)
    # Episodes differ in length, but not in the shape of a step.
    return len({(len(shape), shape[1:], is_dict) for shape, is_dict in forms}) > 1 or (
        len(forms[0][0]) == 1 and len(set(forms)) > 1
    )


def _is_tuple_of_arrays(item: Any) -> bool:
    return (
        is_list(item)
        and len(item) > 0
        and (_is_tuple(item) or _is_tuple(item[0]) or isinstance(_opened(item[0]), Mapping))
    )


def _read_list(content: Any, request: Request, scope: Scope, depth: int) -> Iterator[Table]:
    request.spend(8 * len(content), "its lists")
    items = [_opened(item) for item in content]
    if not items:
        return
    first = items[0]
    if isinstance(first, Mapping) and all(isinstance(item, Mapping) for item in items):
        request.spend(8 * sum(map(len, items)), "its steps")
        # A key that only some steps have, such as a sparse reward, is evidence like any other.
        keys = dict.fromkeys(key for item in items for key in item)
        sparse = [key for key in keys if first.get(key) is None and role_of(str(key))]
        first = {**first, **{key: _first_value(items, key) for key in sparse}}
        is_regular = _is_step(first) or (len(items) > 1 and _have_equal_shapes(items))
        if is_regular and not _wrapped_data(first, request):
            request.spend(8 * len(items) * len(keys), "its steps")
            fields = {key: _field(items, key) for key in keys}
            is_step = _is_step(first) or scope is Scope.EPISODE
            yield table_of(fields, request, scope=scope, listed=not is_step)
            return
    elif _is_tuple(content) and _is_episode_tuple(content):
        yield _tuples([content], request, scope, whole_episodes=True)
        return
    elif _is_tuple(first):
        whole = _is_episode_tuple(first) and _are_episodes(items)
        yield _tuples(items, request, scope, whole_episodes=whole)
        return
    elif is_list(first) and len(first) and _is_tuple(step := _opened(first[0])):
        if not _is_episode_tuple(step):
            steps = [_opened(step) for item in items for step in item]
            yield _tuples(steps, request, scope, lengths=[len(item) for item in items])
            return
    elif len(shape := outline(first)[0]) == 1 and not isinstance(
        _opened(outline(first)[1]), Mapping
    ):
        request.spend_on((len(items), *shape), float, "its rows")
        yield _numbered(np.array(items), request, scope)
        return
    for index, item in enumerate(items):
        if is_list(item) and len(outline(item)[0]) == 2 and np.isscalar(outline(item)[1]):
            item = np.array(item)
        try:
            for table in read(item, request, Scope.EPISODE, depth + 1):
                place = ": ".join(filter(None, (f"episode {index}", table.place)))
                yield dataclasses.replace(table, place=place)
        except UserError as error:
            raise UserError(f"episode {index}: {error}") from None


def _first_value(items: list[Any], key: Any) -> Any:
    return next((item[key] for item in items if item.get(key) is not None), None)


def _field(items: list[Any], key: Any) -> list[Any]:
    """Returns each item's value. A step that gives no reward or no flag has none."""
    values = [item.get(key) for item in items]
    if role_of(str(key)) in _ZERO_IF_ABSENT and np.isscalar(_first_value(items, key)):
        return [0 if value is None else value for value in values]
    return values


def _by_role(item: Mapping[Any, Any], role: str) -> tuple[int, ...] | None:
    """Returns the shape of the first array that has a usual name for `role`."""
    for key, value in item.items():
        if role_of(str(key)) == role:
            while isinstance(value, Mapping) and value:
                value = next(iter(value.values()))
            return outline(value)[0]
    return None


def _is_step(item: Mapping[Any, Any]) -> bool:
    """A dict with a single reward or action, or with single values alone, is not an episode."""
    observations, actions, rewards = (_by_role(item, x) for x in _MAIN_ROLES)
    if actions == ():
        return True
    if rewards == ():  # It may also be an episode's return.
        if observations and actions and len(observations) > 1:
            has_time = observations[0] - actions[0] in (0, 1) and actions[0] > _MAX_AGENTS
            return len(actions) < 2 and not has_time
        return len(actions or ()) < 2
    return not any(outline(value)[0] or isinstance(value, Mapping) for value in item.values())


def _have_equal_shapes(items: list[Any]) -> bool:
    def shapes(item: Any, depth: int = 0) -> Any:
        if isinstance(item, Mapping) and depth < _MAX_DEPTH:
            return {
                k: shapes(x, depth + 1) for k, x in item.items() if not str(k).startswith("info")
            }
        return outline(item)[0]

    if _by_role(items[0], "observations") is None:
        return all(shapes(item) == shapes(items[0]) for item in items)
    first = [_by_role(items[0], role) for role in _MAIN_ROLES]
    *others, last = ([_by_role(item, role) for role in _MAIN_ROLES] for item in items)
    # A last step may hold an observation alone.
    return all(x == first for x in others) and last in (first, [first[0], None, None])


def _is_episode_tuple(fields: Any) -> bool:
    """Returns whether the fields are arrays over time, as in (observations, actions)."""
    shapes = [outline(field)[0] for field in fields if not isinstance(field, Mapping)]
    if len(shapes) < 2 or not all(shapes) or max(map(len, shapes)) < 2:
        return False
    return all(shapes[0][0] - shape[0] in (0, 1) for shape in shapes)


def _are_episodes(items: list[Any]) -> bool:
    """Tuples of one shape may instead be the steps of parallel environments."""
    return len({outline(item[0])[0] for item in items}) > 1 or len(items) == 1


def _tuples(
    items: list[Any],
    request: Request,
    scope: Scope,
    *,
    whole_episodes: bool = False,
    lengths: list[int] | None = None,
) -> Table:
    """Returns a table with a numbered column for each field of the tuples."""
    if len(widths := {len(item) if is_list(item) else 0 for item in items}) > 1:
        raise UserError(f"its tuples have from {min(widths)} to {max(widths)} fields")
    fields: dict[str, Any] = {str(i): list(x) for i, x in enumerate(zip(*items, strict=True))}
    listed = not whole_episodes and _is_episode_tuple(items[0])
    if whole_episodes:
        lengths = [min(len(field) for field in item) for item in items] if len(items) > 1 else None
        request.spend(8 * len(fields) * sum(lengths or ()), "its episodes")
        fields = {
            name: parts[0] if len(parts) == 1 else [step for part in parts for step in part]
            for name, parts in fields.items()
        }
    if lengths:
        fields["episode_ends"] = np.cumsum([length for length in lengths if length])
    return table_of(fields, request, scope=scope, positional=True, listed=listed)
