"""Specs for demonstrations that come without an environment."""

from typing import Any

import numpy as np
import tree
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfgail.core.demonstrations import Demonstrations, column, require_actions
from tfgail.core.episode import leaves
from tfgail.core.errors import notice
from tfgail.data.conform import is_one_hot

_MOST_CHOICES_IN_FLOATS = 32


def infer_specs(demonstrations: Demonstrations) -> tuple[Any, Any]:
    """Returns the observation and action specs. Actions are bounded by those recorded."""
    require_actions(demonstrations)
    first = demonstrations.episodes[0]
    observations = [
        _observation_spec(demonstrations, index) for index in range(len(leaves(first.observations)))
    ]
    actions = [
        _action_spec(column(demonstrations, "actions", index))
        for index in range(len(leaves(first.actions)))
    ]
    return (
        tree.unflatten_as(first.observations, observations),
        tree.unflatten_as(first.actions, actions),
    )


def _observation_spec(demonstrations: Demonstrations, index: int) -> ArraySpec:
    parts = [leaves(episode.observations)[index] for episode in demonstrations.episodes]
    types, shape = {part.dtype for part in parts}, parts[0].shape[1:]
    if not shape and all(dtype.kind == "i" for dtype in types):  # The index of a state
        values = np.concatenate(parts)
        return BoundedArraySpec((), np.int64, values.min(), values.max())
    kept = types in ({np.dtype(np.uint8)}, {np.dtype(object)})
    return ArraySpec(shape, parts[0].dtype if kept else np.float32)


def _action_spec(actions: np.ndarray) -> BoundedArraySpec:
    if actions.ndim == 2 and is_one_hot(actions, actions.shape[1]):
        notice("The actions are one-hot, so they are read as discrete choices.")
        return BoundedArraySpec((), np.int64, 0, actions.shape[1] - 1, "action")
    if actions.dtype.kind == "i":
        return BoundedArraySpec(
            actions.shape[1:], np.int64, np.minimum(actions.min(0), 0), actions.max(0), "action"
        )
    if actions[0].size == 1 and np.isin(actions, range(_MOST_CHOICES_IN_FLOATS)).all():
        notice("The actions are small whole numbers, so they are read as discrete choices.")
        return BoundedArraySpec((), np.int64, 0, int(actions.max()), "action")
    return BoundedArraySpec(actions.shape[1:], np.float32, actions.min(0), actions.max(0), "action")
