"""Numbers that wrap around, such as a joint that passes from +180 to -180 degrees."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tree


class Angle(NamedTuple):
    """One such number, as `Metadata.angles` lists it.

    Attributes:
        field: "observations" or "actions".
        path: The path of its array, joined by "/", or "" for a lone array.
        element: Its flat index in that array.
        period: One turn, in its units.
        centre: The middle of the arc that the recording covers.
        reach: Half of that arc, which is half the period if the recording goes all the way round.
        start: The lower end of the turn in which it is recorded, such as 0 or -180.
    """

    field: str
    path: str
    element: int
    period: float
    centre: float
    reach: float
    start: float

    @property
    def goes_round(self) -> bool:
        return 2 * self.reach >= self.period


def angles_of(listed: Iterable[Any], field: str) -> list[Angle]:
    """Returns those of `Metadata.angles` that are in the "observations" or in the "actions"."""
    return [angle for angle in map(Angle._make, listed) if angle.field == field]


def leaf_of(angle: Angle, spec: Any) -> int | None:
    """Returns the index of the angle's array among the spec's leaves, or None if it lacks it."""
    parts = tree.flatten_with_path(spec)
    for index, (keys, leaf) in enumerate(parts):
        # A recording's only array fits a spec's only array, whatever each is called.
        is_named = "/".join(map(str, keys)) == angle.path or not keys
        if is_named and angle.element < math.prod(leaf.shape):
            return index
    return None


def nearest(values: Any, reference: Any, period: Any, floor: Any = np.floor) -> Any:
    """Adds whole periods to bring values nearest to `reference`. A period of 0 changes nothing.

    For tensors, give `tf.floor`.
    """
    period = np.asarray(period, np.float32)
    frequency = np.divide(1, period, out=np.zeros_like(period), where=period > 0)
    return values - floor((values - reference) * frequency + 0.5) * period
