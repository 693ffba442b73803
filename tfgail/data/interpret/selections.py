"""Finds a role's columns, by their usual names or by those that the user gave."""

import dataclasses
import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfgail.core.errors import UserError
from tfgail.data.names import NESTED_ROLES, SPELLINGS, canonical, is_bookkeeping, role_of
from tfgail.data.table import ESCAPED_SLASH, natural_key

_POSITIONS = re.compile(r"-?\d+|(-?\d+)?:(-?\d+)?")


@dataclasses.dataclass(frozen=True)
class Selection:
    """A role's columns.

    Attributes:
        parts: Each column's key in the role's nest, and its name.
        nested: Whether they were a nest in the file too.
        joined: Whether they are pieces of one vector.
        slices: For some columns, the parts of their last axis that are wanted.
    """

    parts: tuple[tuple[str, str], ...]
    nested: bool = False
    joined: bool = False
    slices: Mapping[str, Sequence[slice]] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.parts]


def usual(role: str, names: Sequence[str]) -> Selection | None:
    """Returns the columns that have the first usual name of `role`, as a whole or as parts."""
    for spelling in SPELLINGS[role]:
        if spelling == "obs2" and any(canonical(name) == "obs1" for name in names):
            continue
        exact = [name for name in names if canonical(name) == spelling]
        if len(exact) > 1:
            raise UserError(f"both {exact[0]!r} and {exact[1]!r} could be the {role}; keep one")
        if exact:
            return Selection(((exact[0], exact[0]),))
        if role not in NESTED_ROLES:
            continue
        if parts := _members(spelling, names):
            nested = all(name.strip()[len(spelling)] == "/" for _, name in parts)
            return Selection(tuple(parts), nested)
        if found := numbered(spelling, names):
            return Selection(tuple((name, name) for name in found))
    if role in ("success", "failure"):  # As in "infos/success" or "next.success"
        others = NESTED_ROLES[2:] if role == "success" else NESTED_ROLES
        found = [x for x in names if role_of(re.split(r"[/.]", x)[-1]) == role]
        found = [x for x in found if role_of(re.split(r"[/.]", x)[0]) not in others]
        return Selection(((found[0], found[0]),)) if found else None
    return None


def numbered(stem: str, names: Sequence[str]) -> list[str]:
    """Returns columns such as "obs_0" and "obs_1", in the order of their numbers."""
    pattern = re.compile(rf"{re.escape(canonical(stem))}[_\[(]?\d+[])]?")
    return _by_number([name for name in names if pattern.fullmatch(canonical(name))])


def sensed(selection: Selection, kept: Collection[str]) -> Selection:
    """Returns the columns without bookkeeping, except for the keys or names in `kept`."""
    parts = tuple(
        (key, name)
        for key, name in selection.parts
        if not is_bookkeeping(name) or key.partition("/")[0] in kept or canonical(name) in kept
    )
    return dataclasses.replace(selection, parts=parts or selection.parts)


def by_spec(names: Sequence[str], spec: Any) -> Selection | None:
    """Returns the keys of an environment's dict observation, if each is a column of its own."""
    if isinstance(spec, Mapping) and all(key in names for key in spec):
        return Selection(tuple((key, key) for key in spec), nested=True)
    return None


def matching(item: str, names: Sequence[str]) -> list[str]:
    """Returns the columns that a name, a group's name or a pattern stands for."""
    plain = {name: canonical(name.replace(ESCAPED_SLASH, "/")) for name in names}
    wanted = canonical(item)
    # Readers drop those groups, and the slash before a ROS topic.
    unwrapped = wanted.removeprefix("/").removeprefix("data/").removeprefix("meta/")
    return (
        [name for name in names if name == item]
        or [name for name in names if plain[name] == wanted]
        or [name for _, name in _members(wanted, names)]
        or _by_number([name for name in names if fnmatch.fnmatch(plain[name], wanted)])
        or (matching(unwrapped, names) if unwrapped != wanted else [])
    )


def at_positions(item: str, names: Sequence[str]) -> list[str]:
    """Returns the columns at a position such as "-1", or in a range such as "0:4"."""
    if not _POSITIONS.fullmatch(item):
        return []
    ends = [int(end) if end else None for end in item.split(":")]
    return list(names[slice(*ends)] if len(ends) == 2 else names[ends[0] :][:1])


def keyed(names: Sequence[str]) -> Selection:
    """Returns columns under keys without their role's own name, unless two would then be equal."""
    keys, fields = [], set()
    for name in names:
        whole, *part = re.split(r"[/.]", name, maxsplit=1)
        is_field = whole.isdigit() and "/" in name  # A dict that is one field of a tuple
        fields.add(whole if is_field else None)
        keys.append(part[0] if part and (is_field or role_of(whole)) else name)
    if len(set(keys)) < len(keys):
        keys = list(names)
    return Selection(tuple(zip(keys, names, strict=True)), len(fields) == 1 and None not in fields)


def _by_number(names: list[str]) -> list[str]:
    """Sorts names that differ only in a number by that number, and leaves others in their order."""
    stems = {re.sub(r"\d+", "#", canonical(name)) for name in names}
    return sorted(names, key=lambda x: natural_key(canonical(x))) if len(stems) == 1 else names


def _members(whole: str, names: Sequence[str]) -> list[tuple[str, str]]:
    found = [name for name in names if canonical(name).startswith((f"{whole}/", f"{whole}."))]
    return [(name.strip()[len(whole) + 1 :], name) for name in _by_number(found)]
