"""Named arrays, which are all that a reader delivers."""

import contextlib
import dataclasses
import enum
import functools
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgail.core.episode import Nest
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames
from tfgail.data.names import role_of
from tfgail.data.request import Request

# Each name's array is read when it is called for. The parts of a nest are named `whole/part`.
Columns = dict[str, Callable[[], Any]]
# Stands for a slash within one key of a dict, as opposed to one between a dict and its key.
ESCAPED_SLASH = "\u2215"
_MAX_AXES = 32


class Scope(enum.Enum):
    """What the container says about the episodes in a table."""

    STEPS = "any number of episodes, of which the last may be unfinished"
    FILE = "one of several files, so its end is the end of an episode"
    EPISODE = "exactly one episode"


@dataclasses.dataclass
class Table:
    """Named arrays, and whatever their format declares about them.

    Attributes:
        columns: A function for each name, which reads its array. It is valid only until the
            reader yields its next table.
        scope: What the container says about the episodes in it.
        place: Where it lies in its source, for error messages.
        shapes: The shapes of the arrays that are known without reading them.
        first_cells: The first value of each column of text, if known without reading it.
        axes: The leading axes, if the format declares them.
        defaults: For some roles, the columns that the format declares.
        listed: Whether the first axis runs over a list whose items may be steps or episodes.
        positional: Whether the columns are the fields of a tuple, whose order suggests the roles.
        scalar_rank: The number of axes of a column that holds one number for each step.
        typed: Whether the format declares its text to be text.
        rlds: Whether a last row may hold a final observation alone, as RLDS allows.
        bgr: The names of images that decode with red and blue swapped.
        folder: Where the image files that its cells name are sought.
        name: What the recording calls it, which names its episode if it holds just one.
        elements: For some columns, the name of each number.
        units: For some columns, the unit of each number, or one for all.
        rate: The steps a second, if the format declares them.
        joins_actions: Whether several columns of actions make one vector, and not a dict.
    """

    columns: Columns
    scope: Scope = Scope.STEPS
    place: str = ""
    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    first_cells: Mapping[str, str] = dataclasses.field(default_factory=dict)
    axes: str | None = None
    defaults: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    listed: bool = False
    positional: bool = False
    scalar_rank: int = 1
    typed: bool = False
    rlds: bool = False
    bgr: tuple[str, ...] = ()
    folder: Path | None = None
    name: str | None = None
    elements: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    units: Mapping[str, Sequence[str | None]] = dataclasses.field(default_factory=dict)
    rate: float | None = None
    joins_actions: bool = False


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Puts `place`, unless it is empty, before the message of a `UserError`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}" if place else str(error)) from None


def natural_key(name: Any) -> list[Any]:
    """Returns a sort key that puts "ep2" before "ep10"."""
    return [int(x) if x.isdecimal() else x.lower() for x in re.split(r"(\d+)", str(name))]


def is_list(value: Any) -> bool:
    """Returns whether `value` is a list, a tuple or an array of objects."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim > 0
    return isinstance(value, list | tuple)


def is_ragged(value: Any) -> bool:
    """Returns whether `value` is an array of arrays, as `to_array` gives for unequal rows."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return is_objects and len(value) > 0 and isinstance(value[0], np.ndarray)


def ragged(items: list[Any]) -> np.ndarray:
    """Returns a one-dimensional array of objects, whatever their shapes."""
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def table_of(source: Mapping[Any, Any], request: Request, **declared: Any) -> Table:
    """Opens dicts of arrays, and lists that hold a dict for each step, down to their arrays."""
    values = _leaves_by_name(source, request, "")
    outlines = {name: outline(x) for name, x in values.items()}
    return Table(
        {name: functools.partial(to_array, x, name, request) for name, x in values.items()},
        shapes={name: shape for name, (shape, _) in outlines.items()},
        first_cells={name: x for name, (_, x) in outlines.items() if isinstance(x, str)},
        **declared,
    )


def _leaves_by_name(source: Mapping[Any, Any], request: Request, prefix: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in source.items():
        key = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
        name = prefix + (key.replace("/", ESCAPED_SLASH) if prefix else key)
        request.spend(1000, name)  # A small pickle can repeat one dict without end.
        if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim:
            value = value.item()
        shape, first = outline(value)
        if len(shape) == 1 and isinstance(first, Mapping) and not role_of(name.split("/")[0]):
            # A step's info may have a key only now and then, such as "success" at the end.
            request.spend(8 * sum(len(x) for x in value if isinstance(x, Mapping)), name)
            first = dict.fromkeys(k for x in value if isinstance(x, Mapping) for k in x)
        if shape and isinstance(first, Mapping) and first:
            request.spend_on([*shape, len(first)], object, name)
            value = {part: _picked(value, part, len(shape)) for part in first}
        elif isinstance(value, tuple) and len({outline(x)[0][1:] for x in value[:8]}) > 1:
            value = {f"_index_{index}": part for index, part in enumerate(value)}
        if isinstance(value, Mapping):
            found |= _leaves_by_name(value, request, f"{name}/")
        else:
            found[name] = value
    return found


def _picked(value: Any, key: Any, depth: int) -> Any:
    """Takes `key` from each of the dicts that lie `depth` lists down. A missing one is None."""
    if not depth or not is_list(value):
        return value.get(key) if isinstance(value, Mapping) else None
    return [_picked(item, key, depth - 1) for item in value]


def outline(value: Any) -> tuple[tuple[int, ...], Any]:
    """Returns the shape of nested lists, judged by their first items, and the innermost item."""
    shape: list[int] = []
    while is_list(value) and len(value) and len(shape) < _MAX_AXES:  # A list may hold itself.
        shape.append(len(value))
        value = value[0]
    return (*shape, *getattr(value, "shape", ())), value


def to_array(value: Any, name: str, request: Request) -> Any:
    """Returns nested lists as an array, or as an array of arrays if their rows differ.

    A pickle can refer to one array many times over, so the size is charged before any copy.
    """
    if isinstance(value, Frames):
        return value
    shape, first = outline(value)
    if not is_list(value):
        request.spend_on(shape, getattr(value, "dtype", np.float64), name)
        return np.asarray(value)
    rows = list(value)
    if len(rows) > 1 and rows[-1] is None and isinstance(first, numbers.Real | np.ndarray):
        rows[-1] = np.full(shape[1:], np.nan)  # A last step may hold an observation alone.
    if len(shape) > 1 and len({len(x) if hasattr(x, "__len__") else -1 for x in rows[:10_000]}) > 1:
        return ragged([np.asarray(to_array(row, name, request)) for row in rows])
    request.spend_on(shape, getattr(first, "dtype", np.float64), name)
    if isinstance(first, str | bytes):
        return np.array(rows, object)
    try:
        array = np.asarray(rows)
        if array.dtype != object:
            return array
        array = np.asarray(array.tolist())
        is_gappy = array.dtype == object and all(
            x is None or isinstance(x, numbers.Real) for x in array.flat
        )
        return array.astype(np.float64) if is_gappy and first is not None else array  # None is NaN.
    except ValueError:
        if len(shape) > 1 and len({len(x) for x in rows if hasattr(x, "__len__")}) > 1:
            return ragged([np.asarray(to_array(row, name, request)) for row in rows])
        raise UserError(f"its {name!r} differ in shape from step to step") from None


def flattened(nest: Nest, name: str) -> dict[str, Any]:
    """Returns a nest's arrays under the names that Minari gives them, as in "obs/_index_0"."""
    if isinstance(nest, tuple):
        nest = {f"_index_{index}": part for index, part in enumerate(nest)}
    if not isinstance(nest, Mapping):
        return {name: nest}
    return {k: v for key, part in nest.items() for k, v in flattened(part, f"{name}/{key}").items()}
