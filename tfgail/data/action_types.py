"""Decides whether actions are choices or amounts, where no environment says so."""

import dataclasses

import numpy as np
import tree

from tfgail.core.demonstrations import Demonstrations, column, metadata_of
from tfgail.core.errors import UserError

_MAX_CHOICES_IN_FLOATS = 32
_MAX_GUESSED_CHOICES = 10_000


@dataclasses.dataclass(frozen=True)
class ActionType:
    """One part of the action.

    Attributes:
        discrete: Whether it is a choice among the whole numbers from `low` to `high`.
        low: Its lower bounds, in its shape.
        high: Its upper bounds.
        doubt: A notice, if its values leave the other reading open.
    """

    discrete: bool
    low: np.ndarray
    high: np.ndarray
    doubt: str | None = None

    def __str__(self) -> str:
        counts = (self.high - self.low + 1).tolist()
        return f"discrete, with {counts} choices" if self.discrete else "continuous"


def action_types(demonstrations: Demonstrations) -> list[ActionType]:
    """Returns the type of each part of the action. Its bounds are the recorded extremes."""
    given, names = metadata_of(demonstrations).action_type, demonstrations.action_names
    words = names if isinstance(names, dict) else {"": names}
    types = []
    for index, (path, _) in enumerate(tree.flatten_with_path(demonstrations.episodes[0].actions)):
        actions = column(demonstrations, "actions", index)
        if named := words.get("/".join(map(str, path))):
            low = np.zeros(actions.shape[1:], np.int64)
            types.append(ActionType(True, low, low + len(named) - 1))
        else:
            types.append(_type_of(actions, given))
    return types


def is_one_hot(actions: np.ndarray, classes: float) -> bool:
    """Returns whether each row has a single 1 among `classes` columns, and zeros elsewhere."""
    shaped = classes > 1 and actions.shape[1:] == (classes,)
    return bool(shaped and np.isin(actions, (0, 1)).all() and (actions.sum(1) == 1).all())


def _type_of(actions: np.ndarray, given: str | None) -> ActionType:
    continuous = ActionType(False, actions.min(0), actions.max(0))
    if given == "continuous":
        return continuous
    if actions.ndim == 2 and is_one_hot(actions, actions.shape[1]):
        doubt = _doubt("one-hot", actions.shape[1])
        return ActionType(
            True, np.array(0), np.array(actions.shape[1] - 1), None if given else doubt
        )
    is_float = actions.dtype.kind == "f"
    if is_float and not given:
        if actions[0].size > 1 or not np.isin(actions, range(_MAX_CHOICES_IN_FLOATS)).all():
            return continuous
        actions = actions.ravel()
    low, high = np.minimum(actions.min(0), 0).astype(np.int64), actions.max(0).astype(np.int64)
    count = int(np.max(high - low)) + 1
    if given:
        return ActionType(True, low, high)
    if count > _MAX_GUESSED_CHOICES:
        raise UserError(
            f"The actions are whole numbers that span {count:,} values. They could be amounts "
            "(--action_type continuous) or choices (--action_type discrete). Give the flag that "
            "is right."
        )
    # The indices of a real choice are few, start at 0, and nearly all occur.
    is_plain = count <= _MAX_CHOICES_IN_FLOATS and low.min() == 0
    is_plain = is_plain and not is_float and 2 * len(np.unique(actions)) >= count
    return ActionType(True, low, high, None if is_plain else _doubt("whole numbers", count))


def _doubt(what: str, count: int) -> str:
    return (
        f"The actions are {what}, so they are read as discrete choices among {count:,} values. If "
        "they are amounts, give --action_type continuous."
    )
