"""Specs for demonstrations that come without an environment."""

from typing import Any

import numpy as np
import tree
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfgail.core.demonstrations import Demonstrations, require_actions, transitions_of
from tfgail.core.errors import notice

_MOST_CHOICES_IN_FLOATS = 32


def infer_specs(demonstrations: Demonstrations) -> tuple[Any, BoundedArraySpec]:
    """Returns the observation and action specs. Actions are bounded by those recorded."""
    require_actions(demonstrations)
    steps = transitions_of(demonstrations)
    return tree.map_structure(_observation_spec, steps.observation), _action_spec(steps.action)


def _observation_spec(values: np.ndarray) -> ArraySpec:
    if values.ndim == 1 and values.dtype.kind == "i":  # The index of a state
        return BoundedArraySpec((), np.int64, values.min(), values.max())
    return ArraySpec(values.shape[1:], np.uint8 if values.dtype == np.uint8 else np.float32)


def _action_spec(actions: np.ndarray) -> BoundedArraySpec:
    if actions.dtype.kind == "i":
        return BoundedArraySpec(
            actions.shape[1:], np.int64, np.minimum(actions.min(0), 0), actions.max(0), "action"
        )
    if actions[0].size == 1 and np.isin(actions, range(_MOST_CHOICES_IN_FLOATS)).all():
        notice("The actions are small whole numbers, so they are read as discrete choices.")
        return BoundedArraySpec((), np.int64, 0, int(actions.max()), "action")
    return BoundedArraySpec(actions.shape[1:], np.float32, actions.min(0), actions.max(0), "action")
