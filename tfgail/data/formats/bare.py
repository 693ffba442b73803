"""An array whose columns the user names: [step, column] or [episode, step, column]."""

import numpy as np

from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import cutting
from tfgail.data.columns import Columns, roles
from tfgail.data.request import Request


def read(array: np.ndarray, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    if array.ndim == 3:
        request.spend(1000 * len(array), f"{len(array):,} episodes")
        roles(numbered(array[:0].reshape(0, array.shape[2])), request)  # Blames no episode.
        return cutting.one_each(map(numbered, array), request)
    if array.ndim != 2:
        raise UserError(
            f"it is an array of shape {array.shape}, not [step, column] or [episode, step, column]"
        )
    return cutting.cut(roles(numbered(array), request), request, one_of_many=one_of_many)


def numbered(array: np.ndarray) -> Columns:
    return {str(index): column.view for index, column in enumerate(array.T)}
