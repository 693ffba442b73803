"""Specs for demonstrations that come without an environment."""

from typing import Any

import numpy as np
import tree
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfgail.core.demonstrations import Demonstrations, metadata_of, require_actions
from tfgail.core.episode import leaves
from tfgail.core.errors import notice
from tfgail.core.pixels import recorded_pixels
from tfgail.data.action_types import ActionType, action_types


def infer_specs(demonstrations: Demonstrations) -> tuple[Any, Any]:
    """Returns the observation and action specs.

    Images have the layout that was recorded, and actions are bounded by those recorded.
    """
    require_actions(demonstrations)
    first = demonstrations.episodes[0]
    names = ("/".join(map(str, path)) for path, _ in tree.flatten_with_path(first.observations))
    observations = [_observation_spec(demonstrations, *leaf) for leaf in enumerate(names)]
    actions = list(map(_action_spec, action_types(demonstrations)))
    return (
        tree.unflatten_as(first.observations, observations),
        tree.unflatten_as(first.actions, actions),
    )


def with_recorded_dtypes(
    demonstrations: Demonstrations, observation_spec: Any, action_spec: Any
) -> tuple[Any, Any]:
    """Returns inferred specs in the dtypes of the TF-Agents specs that the data came with."""
    pair, dtypes = (observation_spec, action_spec), metadata_of(demonstrations).dtypes
    if not dtypes:
        return pair
    parts = tree.flatten(pair)
    for index, (spec, dtype) in enumerate(zip(parts, dtypes, strict=True)):
        is_action = index >= len(tree.flatten(observation_spec))
        # An action's dtype also says whether it is discrete, which has been decided already.
        if not is_action or (dtype.kind == "f") == (spec.dtype.kind == "f"):
            parts[index] = spec.replace(dtype=dtype)
    return tree.unflatten_as(pair, parts)


def _observation_spec(demonstrations: Demonstrations, index: int, name: str) -> ArraySpec:
    parts = [leaves(episode.observations)[index] for episode in demonstrations.episodes]
    types, shape = {part.dtype for part in parts}, parts[0].shape[1:]
    if not shape and all(dtype.kind == "i" for dtype in types):  # The index of a state
        values = np.concatenate(parts)
        return BoundedArraySpec((), np.int64, values.min(), values.max())
    shape, pixels = recorded_pixels(metadata_of(demonstrations).images, name, parts[0])
    # Depth of 16 bits becomes floats too, since TFLite's interpreter takes no uint16.
    dtype = parts[0].dtype if types in ({np.dtype(np.uint8)}, {np.dtype(object)}) else np.float32
    if pixels and pixels.white and dtype == np.float32:
        return BoundedArraySpec(shape, dtype, 0.0, float(pixels.white))
    return ArraySpec(shape, dtype)


def _action_spec(action: ActionType) -> BoundedArraySpec:
    if action.doubt:
        notice(action.doubt)
    dtype = np.int64 if action.discrete else np.float32
    return BoundedArraySpec(action.low.shape, dtype, action.low, action.high, "action")
