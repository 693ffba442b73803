"""Gives a task the specs and features of a policy that exists: the run's own, or its source."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tree
from tf_agents.specs import BoundedArraySpec, tensor_spec

from tfgail.assembly.source import Source
from tfgail.core import specs
from tfgail.core.demonstrations import column
from tfgail.core.errors import UserError
from tfgail.core.features import TaskFeatures
from tfgail.data.conform import conform_to_specs
from tfgail.envs.task import Task
from tfgail.export.exported_py_policy import exported_specs
from tfgail.training.run_folder import RunFolder

# New actions fit the old bounds unless this fraction of them lies this much of the range outside.
_OUTSIDE_FRACTION, _MARGIN = 0.01, 0.05


def as_the_source_reads_it(task: Task, source: Source | None) -> Task:
    """Widens specs that were inferred, so that the source loses no class and none of its range.

    Images also take the source's layout.
    """
    if task.source or source is None or "task" not in source.full_description:
        return task
    observation_spec, action_spec, _ = exported_specs(source.path)
    observation_spec = _widened(task.features.observation, task.observation_spec, observation_spec)
    action_spec = _widened(task.features.action, task.action_spec, action_spec)
    return _with_specs(task, observation_spec, action_spec)


def as_stored(task: Task, folder: RunFolder, *, online: bool) -> Task:
    """Returns the task as the run in the folder read it, for its weights depend on that."""
    if (stored := folder.stored) is None:
        return task
    has_env, found = task.source is not None, task.features
    if not (has_env or stored.features):
        with contextlib.suppress(UserError):  # A damaged export is written again.
            found = TaskFeatures.of(*exported_specs(folder.policy)[:2], task.demonstrations)
    is_inferred = not has_env and found is task.features
    data = task.demonstrations if _are_alike(found, task.features) else None
    features = stored.features_for(found, data, not is_inferred, online)
    if has_env or not _are_alike(features, task.features):
        return with_features(task, features)
    _check_range(task, features, folder)
    stored_specs = tensor_spec.to_nest_array_spec((features.observation_spec, features.action_spec))
    return dataclasses.replace(_with_specs(task, *stored_specs), stored_features=features)


def with_features(task: Task, features: TaskFeatures) -> Task:
    """Gives the task these features if they are those of its specs, and otherwise leaves it."""
    theirs, ours = ((x.observation_spec, x.action_spec) for x in (features, task.features))
    is_same = tree.flatten_with_path(theirs) == tree.flatten_with_path(ours)
    return dataclasses.replace(task, stored_features=features) if is_same else task


def _are_alike(first: TaskFeatures, second: TaskFeatures) -> bool:
    """Returns whether they differ only in their bounds, and in their images' layouts."""

    def outline(features: TaskFeatures) -> list[Any]:
        parts = tree.flatten_with_path((features.observation_spec, features.action_spec))
        return [(path, specs.size(spec)) for path, spec in parts]

    return outline(first) == outline(second)


def _with_specs(task: Task, observation_spec: Any, action_spec: Any) -> Task:
    data = task.demonstrations
    shapes = ([x.shape for x in tree.flatten(y)] for y in (task.observation_spec, observation_spec))
    if data is not None and next(shapes) != next(shapes):
        data = conform_to_specs(data, observation_spec, task.action_spec)
    return dataclasses.replace(
        task, observation_spec=observation_spec, action_spec=action_spec, demonstrations=data
    )


def _widened(features: Any, spec: Any, other: Any) -> Any:
    """Returns `spec` with bounds that also cover those of the matching arrays of `other`."""
    others = dict(tree.flatten_with_path(other))

    def widen(path: tuple[Any, ...], leaf: Any, feature: Any) -> Any:
        match: Any = others.get(path)
        if feature.is_image and match is not None and specs.size(match) == specs.size(leaf):
            return match
        if not all(isinstance(x, BoundedArraySpec) for x in (leaf, match)):
            return leaf
        if leaf.shape != match.shape or leaf.dtype.kind != match.dtype.kind:
            return leaf
        low, high = np.minimum(leaf.minimum, match.minimum), np.maximum(leaf.maximum, match.maximum)
        return leaf.replace(minimum=low, maximum=high)

    return tree.map_structure_with_path(widen, spec, features)


def _check_range(task: Task, features: TaskFeatures, folder: RunFolder) -> None:
    """Refuses new demonstrations with actions, or classes, that the trained network lacks."""
    assert task.demonstrations is not None
    for field, now, nest in (
        ("observations", task.features.observation, features.observation),
        ("actions", task.features.action, features.action),
    ):
        for index, (new, old) in enumerate(zip(*map(tree.flatten, (now, nest)), strict=True)):
            is_choice = old.kind == "choice"
            if new.spec == old.spec or not (is_choice or field == "actions"):
                continue
            values, (low, high) = column(task.demonstrations, field, index), specs.bounds(old.spec)
            values, margin = (
                values.reshape(-1, *low.shape),
                0 if is_choice else _MARGIN * (high - low),
            )
            is_outside = (values < low - margin) | (values > high + margin)
            if is_outside.mean(0).max() > (0 if is_choice else _OUTSIDE_FRACTION):
                raise UserError(
                    f"The {field} of these demonstrations go beyond the range that the policy in "
                    f"{folder.root} has. Start from that policy with --init_from and a new "
                    "--root_dir, which widens its range and keeps its actions."
                )
