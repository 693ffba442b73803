"""Lines up the numbers of two recordings by their names, and converts their units."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, metadata_of, with_episodes
from tfgail.core.episode import Nest
from tfgail.core.errors import UserError, one_line
from tfgail.data import units
from tfgail.data.names import canonical
from tfgail.data.request import abbreviated
from tfgail.data.table import is_ragged, ragged

FIELDS = ("observations", "actions")


@dataclasses.dataclass(frozen=True)
class Elements:
    """The names and units of a nest's numbers, for those of its arrays that have any.

    Attributes:
        names: Each number's name, by its array's path.
        units: Each number's unit or None, by its array's path.
    """

    names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    units: dict[str, list[str | None]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, description: Mapping[str, Any], field: str) -> "Elements":
        """Reads those of the "observations" or "actions" from the keys that `Metadata` has."""
        return cls(*(description.get(f"{field[:-1]}_{x}") or {} for x in ("elements", "units")))

    def as_metadata(self, field: str) -> dict[str, Any]:
        """Returns them under the keys that `Metadata` has for the "observations" or "actions"."""
        return {f"{field[:-1]}_elements": self.names, f"{field[:-1]}_units": self.units}


class Alignment:
    """Brings one recording's observations or actions to the order and units of another's.

    Args:
        own: The recording's names and units.
        wanted: Those of the other.
        field: "observations" or "actions".
        other: What to call the other in a message.
        is_chosen: Whether the user named this field's columns, so that numbers whose names
            differ are meant to be joined by position.

    Attributes:
        result: The names and units afterwards. Where the other has none, they are its own.
        changes: A clause for each change that it makes.

    Raises:
        UserError: The names are not the same ones, or a unit cannot be converted.
    """

    def __init__(
        self, own: Elements, wanted: Elements, field: str, other: str, *, is_chosen: bool = False
    ) -> None:
        self._field, self._other = field, other
        self._orders: dict[str, list[int]] = {}
        self._factors: dict[str, np.ndarray] = {}
        self.changes: list[str] = []
        for path in sorted(own.names.keys() & wanted.names.keys()):
            self._match_names(path, own.names[path], wanted.names[path], is_chosen)
        self.result = Elements(own.names | wanted.names, dict(wanted.units))
        for path, given in own.units.items():
            given = [given[index] for index in self._orders.get(path, range(len(given)))]
            if len(known := wanted.units.get(path, given)) == len(given):
                self._match_units(path, given, known)
                self.result.units[path] = [b or a for a, b in zip(given, known, strict=True)]

    def _match_names(self, path: str, own: list[str], wanted: list[str], is_chosen: bool) -> None:
        mine, theirs = _keys(own), _keys(wanted)
        if mine == theirs or len(mine) != len(theirs):  # The shapes are compared elsewhere.
            return
        if sorted(mine) == sorted(theirs):
            self._orders[path] = [mine.index(key) for key in theirs]
            self.changes.append(f"{self._called(path)} are put in the order {_shown(wanted)}")
            return
        is_shifted = any(a != b and a in theirs for a, b in zip(mine, theirs, strict=True))
        if is_shifted or not (is_chosen or (_is_counted(mine) and _is_counted(theirs))):
            raise UserError(
                f"its {self._called(path)} are {_shown(own)}, and those of {self._other} are "
                f"{_shown(wanted)}. Give the same numbers the same names"
                + (
                    ""
                    if is_shifted
                    else f", or match them by position by naming their columns with --column "
                    f"{self._field}=NAMES"
                )
            )

    def _match_units(self, path: str, own: list[str | None], wanted: list[str | None]) -> None:
        factors = np.ones(len(own))
        for index, (unit, target) in enumerate(zip(own, wanted, strict=True)):
            if unit is None or target is None or unit == target:
                continue
            names = self.result.names.get(path, ())
            what = f"{names[index] if index < len(names) else index} of its {self._called(path)}"
            if (factor := units.factor(unit, target)) is None:
                raise UserError(
                    one_line(f"{what} is in {unit}, and in {target} in {self._other}. ")
                    + "tfgail cannot convert these, so save both in one unit"
                )
            factors[index] = factor
            self.changes.append(one_line(f"{what} is converted from {unit} to {target}"))
        if (factors != 1).any():
            self._factors[path] = factors

    def _called(self, path: str) -> str:
        return f"{self._field} {path!r}" if path else self._field

    def __call__(self, nest: Nest) -> Nest:
        """Returns the nest in the wanted order and units."""
        if not self._orders and not self._factors:
            return nest
        return tree.map_structure_with_path(
            lambda path, leaf: self._changed("/".join(map(str, path)), leaf), nest
        )

    def _changed(self, path: str, leaf: Any) -> Any:
        if path not in self._orders and path not in self._factors:
            return leaf
        if is_ragged(leaf):
            return ragged([self._changed(path, row) for row in leaf])
        order, factors = self._orders.get(path), self._factors.get(path)
        values = np.asarray(leaf).reshape(-1, len(order or factors))  # type: ignore[arg-type]
        values = values if order is None else values[:, order]
        return (values if factors is None else values * factors).reshape(leaf.shape)


def aligned(
    demonstrations: Demonstrations,
    description: Mapping[str, Any],
    other: str,
    chosen: Collection[str] = (),
) -> tuple[Demonstrations, list[str]]:
    """Returns the demonstrations in the order and units of `description`, and what that changed.

    Args:
        demonstrations: What to change.
        description: A mapping with the keys for names and units that `Metadata` has, if any.
        other: What the description belongs to, for messages.
        chosen: The roles whose columns the user named.

    Raises:
        UserError: The names are not the same ones, or a unit cannot be converted.
    """
    own, metadata = vars(metadata_of(demonstrations)), dict[str, Any]()
    episodes, changes = demonstrations.episodes, []
    for field in FIELDS:
        mine, theirs = (Elements.of(x, field) for x in (own, description))
        alignment = Alignment(mine, theirs, field, other, is_chosen=field in chosen)
        metadata |= alignment.result.as_metadata(field)
        changes += alignment.changes
        if alignment.changes:
            episodes = tuple(
                dataclasses.replace(e, **{field: alignment(getattr(e, field))}) for e in episodes
            )
    return with_episodes(demonstrations, episodes, **metadata), changes


def _keys(names: Sequence[str]) -> list[str]:
    """Letter case and a unit do not make another name, unless they alone tell two apart."""
    keys = [units.without_suffix(canonical(name)) for name in names]
    return keys if len(set(keys)) == len(keys) else list(names)


def _is_counted(keys: Sequence[str]) -> bool:
    """Returns whether names such as "motor_0", "motor_1" say no more than their positions."""
    stem = re.sub(r"\d+$", "", keys[0])
    return any(list(keys) == [f"{stem}{i + first}" for i in range(len(keys))] for first in (0, 1))


def _shown(names: Sequence[str]) -> str:
    return one_line(f"[{', '.join(abbreviated(names))}]")
