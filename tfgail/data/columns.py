"""Named arrays, as every reader delivers them, and which of them play which role."""

import fnmatch
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Nest
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames
from tfgail.data.request import Request

# Each name's array is read when it is called for. The parts of a nest are named `whole/part`.
Columns = dict[str, Callable[[], Any]]

_SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    ),
    "rewards": ("rewards", "reward", "rews", "next.reward"),
    "terminals": (
        *("terminals", "terminal", "terminations", "terminated", "is_terminal"),
        *("dones", "done", "next.done"),
    ),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
    "episode_ends": ("episode_terminals", "is_last"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "episode": ("episode", "episode_index", "episode_id"),
}
_NESTED = ("observations", "actions", "next_observations")
_TUPLE_PART = re.compile(r"_index_(\d+)")


def spelt(name: str) -> str:
    """A name, whatever its letter case and spaces."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def role_of(name: str) -> str | None:
    return next((role for role, names in _SPELLINGS.items() if spelt(name) in names), None)


def columns_of(source: Mapping[Any, Any], request: Request, prefix: str = "") -> Columns:
    """Opens dicts of arrays, and lists with a dict for each step, down to their arrays."""
    columns: Columns = {}
    for key, value in source.items():
        name = f"{prefix}{key}"
        request.spend(1000, name)  # A small pickle can repeat one dict without end.
        if (
            is_list(value)
            and len(value)
            and isinstance(value[0], dict)
            and role_of(name) in _NESTED
        ):
            request.spend(8 * len(value) * len(value[0]), name)
            value = {part: [step[part] for step in value] for part in value[0]}
        if isinstance(value, Mapping):
            columns |= columns_of(value, request, f"{name}/")
        else:
            columns[name] = functools.partial(_array, value, name, request)
    return columns


def is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim > 0
    return isinstance(value, list | tuple)


def _array(value: Any, name: str, request: Request) -> Any:
    """A pickle can name one array many times over, so the size is worked out before copying."""
    if isinstance(value, Frames):
        return value
    count, first = 1, value
    for _ in range(32):  # NumPy's most axes; a list may hold itself.
        if is_list(first) and len(first):
            count, first = count * len(first), first[0]
    request.spend(count * getattr(first, "nbytes", 8), name)
    if isinstance(first, str | bytes) and is_list(value):
        return np.array(value, object)
    try:
        return np.asarray(list(value) if is_list(value) else value)
    except ValueError:
        raise UserError(f"its {name!r} differ in shape from step to step") from None


def roles(columns: Columns, request: Request) -> dict[str, Nest]:
    """Reads the columns that have a role: those that the user named, or else the usual ones."""
    choices = tuple((role, tuple(items)) for role, items in request.choices.items())
    return {
        role: _assembled({part: columns[name]() for part, name in parts}, keep_nest=grouped)
        for role, (parts, grouped) in _plan(tuple(columns), choices).items()
    }


# A role's parts as (key in the nest, column), and whether they were a nest in the file.
_Found = tuple[list[tuple[str, str]], bool]


@functools.lru_cache(16)
def _plan(names: tuple[str, ...], choices: tuple[Any, ...]) -> dict[str, _Found]:
    named = {role: _named(role, items, names) for role, items in choices}
    taken = {name for parts, _ in named.values() for _, name in parts}
    rest = tuple(name for name in names if name not in taken)
    # The usual next observations would not match observations of the user's choosing.
    skipped = {*named, "next_observations"} if "observations" in named else set(named)
    usual = {role: _usual(role, rest) for role in _SPELLINGS if role not in skipped}
    plan = {role: found for role, found in usual.items() if found} | named
    if "observations" not in plan:
        raise UserError(f"it has no 'observations'; {advice(names)}")
    return plan


def advice(names: tuple[str, ...]) -> str:
    """What was found, and the flag to type."""
    if names and all(map(str.isdigit, names)):
        last = len(names) - 1
        return (
            f"it has {len(names)} columns without names. Name them, counting from 0, as in "
            f"--column observations=0:{max(last, 1)} --column actions={last}"
        )
    found = ", ".join(map(repr, names[:40])) or "nothing"
    return (
        f"it holds {found}. Say which is which with --column observations=NAME,NAME "
        "--column actions=NAME"
    )


def _usual(role: str, names: tuple[str, ...]) -> _Found | None:
    for spelling in _SPELLINGS[role]:
        exact = [name for name in names if spelt(name) == spelling]
        if len(exact) > 1:
            raise UserError(f"both {exact[0]!r} and {exact[1]!r} could be the {role}; keep one")
        if exact:
            return [(exact[0], exact[0])], False
        if role not in _NESTED:
            continue
        if parts := _members(spelling, names):
            return parts, all(name[len(spelling)] == "/" for _, name in parts)
        numbered = [n for n in names if re.fullmatch(rf"{spelling}[_\[]?\d+]?", spelt(n))]
        if numbered:
            return [(name, name) for name in numbered], False
    return None


def _members(whole: str, names: tuple[str, ...]) -> list[tuple[str, str]]:
    starts = (f"{whole}/", f"{whole}.")
    return [(n.strip()[len(whole) + 1 :], n) for n in names if spelt(n).startswith(starts)]


def _named(role: str, items: tuple[str, ...], names: tuple[str, ...]) -> _Found:
    parts = []
    for item in items:
        found = [name for name in names if spelt(name) == spelt(item)]
        found = found or [name for _, name in _members(spelt(item), names)]
        found = found or [name for name in names if fnmatch.fnmatch(spelt(name), spelt(item))]
        if not found and re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?", item):
            ends = [int(end) if end else None for end in item.split(":")]
            start = ends[0]
            found = list(names[slice(*ends)] if len(ends) == 2 else names[start:][:1])
        if not found:
            raise UserError(f"it has no {item!r} for the {role}; {advice(names)}")
        parts += [(_without_role(name), name) for name in found]
    if len(dict(parts)) < len(parts):
        parts = [(name, name) for _, name in parts]
    return parts, False


def _without_role(name: str) -> str:
    whole, *part = re.split(r"[/.]", name, maxsplit=1)
    return part[0] if part and role_of(whole) else name


def _assembled(parts: dict[str, Any], *, keep_nest: bool) -> Nest:
    """One array stays one, and a table's columns of single numbers become a vector."""
    arrays = list(parts.values())
    if not keep_nest and len(arrays) == 1:
        return arrays[0]
    if not keep_nest and all(x.ndim == 1 and x.dtype.kind in "biuf" for x in arrays):
        return np.stack(arrays, 1)
    if keep_nest:
        return _nested(parts)
    return {re.sub(r"\W", "_", key): array for key, array in parts.items()}


def _nested(parts: dict[str, Any]) -> Nest:
    groups: dict[str, dict[str, Any]] = {}
    for path, array in parts.items():
        key, _, rest = path.partition("/")
        groups.setdefault(key, {})[rest] = array
    nest = {key: group[""] if "" in group else _nested(group) for key, group in groups.items()}
    if all(map(_TUPLE_PART.fullmatch, nest)):
        return tuple(nest[f"_index_{index}"] for index in range(len(nest)))
    return nest


def flattened(nest: Nest, name: str) -> dict[str, Any]:
    """The inverse of reading a nest: its arrays under the names that Minari gives them."""
    if isinstance(nest, tuple):
        nest = {f"_index_{index}": part for index, part in enumerate(nest)}
    if not isinstance(nest, Mapping):
        return {name: nest}
    return {k: v for key, part in nest.items() for k, v in flattened(part, f"{name}/{key}").items()}
