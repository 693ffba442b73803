"""Joins an action that is stored in several arrays, one for each part of the robot."""

import re
from typing import Any

import numpy as np

from tfgail.data.interpret.selections import Selection
from tfgail.data.names import canonical
from tfgail.data.table import Table

_LIMBS = r"(?:(?:left|right|mobile|base|chassis|arm|gripper|hand|head|neck|torso|waist|lift)_?)+"
_LIMB_ACTION = re.compile(rf"{_LIMBS}[._]?actions?|actions?[._]{_LIMBS}")


def with_other_limbs(actions: Selection, unused: list[str], table: Table) -> Selection:
    """Adds such arrays as Mobile ALOHA's `base_action`, unless the action holds them already."""
    others = [name for name in unused if _LIMB_ACTION.fullmatch(canonical(name))]
    if not others or actions.nested:
        return actions
    own = [table.columns[name]() for name in actions.names]
    if not all(is_plain(x, own[0]) for x in own):
        return actions
    whole, parts = np.column_stack(own), list(actions.parts)
    for name in others:
        if is_plain(limb := table.columns[name](), whole):
            limb = limb.reshape(len(limb), -1)
            starts = range(whole.shape[1] - limb.shape[1] + 1) if limb.any() else ()
            if not any(np.allclose(whole[:, i : i + limb.shape[1]], limb) for i in starts):
                parts.append((name, name))
    return Selection(tuple(parts), joined=True) if len(parts) > len(own) else actions


def is_plain(array: Any, like: Any) -> bool:
    """Returns whether an array has a number or a vector for each row of `like`."""
    is_numbers = isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size > 0
    return is_numbers and array.ndim in (1, 2) and len(array) == len(like)
