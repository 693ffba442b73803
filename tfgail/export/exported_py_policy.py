"""An exported policy as a TF-Agents `PyPolicy`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree
from tf_agents.policies.policy_saver import POLICY_SPECS_PBTXT
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep, time_step_spec

from tfgail.core.errors import UserError
from tfgail.export.served import ServedPolicy


class ExportedSpecs(NamedTuple):
    """The array specs that a policy was exported with."""

    observation: Any
    action: Any
    state: Any


def exported_specs(saved_model: Path) -> ExportedSpecs:
    """Reads the specs that TF-Agents' saver writes beside a SavedModel."""
    path = saved_model / POLICY_SPECS_PBTXT
    try:
        stored = tensor_spec.from_pbtxt_file(str(path))
        data = stored["collect_data_spec"]
        found = data.observation, data.action, stored["policy_state_spec"]
    # The text parser and the decoder each have errors of their own.
    except Exception as error:
        raise UserError(f"{path} is missing or damaged. Export the policy again.") from error
    return ExportedSpecs(*tensor_spec.to_array_spec(found))


class ExportedPyPolicy(PyPolicy):
    """Acts with a SavedModel, on time steps with or without a batch axis.

    A policy with memory takes and returns its state as usual. If it is given none, it continues
    from the state of its previous call. Either way, a first step clears the memory.

    Args:
        served: The loaded export.
    """

    def __init__(self, served: ServedPolicy) -> None:
        specs = exported_specs(served.path)
        super().__init__(time_step_spec(specs.observation), specs.action, specs.state)
        self._model, self._latest_state = served.model, ()

    def _get_initial_state(self, batch_size: int | None) -> Any:
        state = _as_arrays(self._model.get_initial_state(tf.constant(batch_size or 1)))
        return _first_rows(state) if batch_size is None else state

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        if not isinstance(time_step, tuple) or not hasattr(time_step, "observation"):
            raise UserError(
                "The policy takes a TimeStep. Make one from an observation with "
                "tf_agents.trajectories.restart or transition."
            )
        observation, outer_shape = self._checked(time_step.observation)
        size = outer_shape[0] if outer_shape else 1
        others = zip(time_step[:3], self.time_step_spec[:3], strict=True)
        batch = TimeStep(
            *(np.resize(np.asarray(x, spec.dtype), size) for x, spec in others), observation
        )
        if not tree.flatten(policy_state):
            is_same_batch = any(len(x) == size for x in tree.flatten(self._latest_state))
            policy_state = self._latest_state if is_same_batch else self._get_initial_state(size)
        state = _batched(policy_state, self.policy_state_spec)
        step = self._model.action(*tf.nest.map_structure(tf.constant, (batch, state)))
        result = _as_arrays((step.action, step.state))
        self._latest_state = result[1]
        return PolicyStep(*(result if outer_shape else _first_rows(result)), ())

    def _checked(self, observation: Any) -> tuple[Any, tuple[int, ...]]:
        """Returns the observation as a batch, and the shape of the batch axis that it came with."""
        spec = self.time_step_spec.observation
        try:
            arrays = _selected(observation, spec)
            pairs = zip(tree.flatten(arrays), tree.flatten(spec), strict=True)
            (outer_shape,) = {_outer_shape(x, leaf) for x, leaf in pairs}
        except (LookupError, TypeError, ValueError):
            raise UserError(
                f"The policy takes observations of shape {_shapes(spec)}, with or without one "
                f"batch axis, and was given {_shapes(observation)}."
            ) from None
        return _batched(arrays, spec), outer_shape


def _selected(values: Any, spec: Any) -> Any:
    """Returns the arrays that the spec describes, in its structure and dtypes."""
    if isinstance(spec, Mapping):
        parts = [_selected(values[key], spec[key]) for key in sorted(spec)]
    elif isinstance(spec, list | tuple):
        parts = [_selected(*pair) for pair in zip(values, spec, strict=True)]
    else:
        return np.asarray(values, spec.dtype)
    return tree.unflatten_as(spec, tree.flatten(parts))


def _outer_shape(array: np.ndarray, spec: Any) -> tuple[int, ...]:
    rank = array.ndim - len(spec.shape)
    if rank not in (0, 1) or array.shape[rank:] != spec.shape:
        raise ValueError
    return array.shape[:rank]


def _batched(nest: Any, spec: Any) -> Any:
    pairs = zip(tree.flatten(nest), tree.flatten(spec), strict=True)
    return tree.unflatten_as(spec, [np.reshape(x, (-1, *leaf.shape)) for x, leaf in pairs])


def _first_rows(nest: Any) -> Any:
    return tree.map_structure(lambda x: x[0, ...], nest)


def _as_arrays(nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: x.numpy(), nest)


def _shapes(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _shapes(value) for key, value in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map(_shapes, nest))
    return tuple(nest.shape) if hasattr(nest, "shape") else np.asarray(nest, object).shape
