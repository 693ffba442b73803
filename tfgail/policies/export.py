"""Saves a policy as a SavedModel that both TF-Agents and plain TensorFlow load."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs.tensor_spec import BoundedTensorSpec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.utils import nest_utils

from tfgail.core.ends import FIRST, MID
from tfgail.core.errors import UserError
from tfgail.core.version import __version__
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.sequence_policy import SequencePolicy
from tfgail.runtime import files
from tfgail.storage.names import named_variables

FORMAT_VERSION = 1


def export_policy(
    policy: TFPolicy, path: str | os.PathLike[str], *, facts: Mapping[str, Any] | None = None
) -> None:
    """Writes the greedy form of any `TFPolicy` to the folder `path`, replacing an earlier export.

    The signature `serving_default` takes `observation` (or one input for each key of a dict) and
    returns `action`. A policy with memory also takes `is_first` and the `state_*` tensors that the
    signature `initial_state` starts, and returns the next ones.

    `tfgail.json` in the folder describes the signature, and names the variables.

    Args:
        policy: The policy, such as `agent.policy`.
        path: The folder to write. It must be new, empty or an earlier export.
        facts: Further entries for `tfgail.json`.
    """
    if not isinstance(policy, TFPolicy):
        raise UserError(f"export_policy takes a TFPolicy, such as agent.policy, not {policy!r}.")
    folder = _target(path)
    check_finite(policy.variables())
    deployed = _GreedyPolicy(policy)
    saver = PolicySaver(deployed)
    serving = saver.signatures["serving_default"] = _serving_signature(deployed)
    if tf.nest.flatten(policy.policy_state_spec):
        saver.signatures["initial_state"] = tf.function(
            lambda batch_size: _named_state(deployed.get_initial_state(batch_size))
        ).get_concrete_function(tf.TensorSpec((), tf.int32, "batch_size"))
    # `--init_from` finds the SavedModel's `model_variables` by these names.
    names = {id(variable): name for name, variable in named_variables(policy).items()}
    variables = [names.get(id(variable)) for variable in deployed.variables()]
    _write(folder, saver.save, serving, {**(facts or {}), "variables": variables})


def export_function(
    function: Callable[..., tf.Tensor],
    owner: tf.Module,
    inputs: dict[str, Any],
    output: str,
    path: Any,
) -> None:
    """Saves a function of the nests that `inputs` specify, which are named as a policy's are."""
    names = {whole: named(spec, whole) for whole, spec in inputs.items()}
    flat = {name: spec for parts in names.values() for name, spec in parts.items()}

    def serve(given: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        nests = [tf.nest.pack_sequence_as(inputs[w], [given[n] for n in names[w]]) for w in inputs]
        return {output: function(*nests)}

    holder = tf.train.Checkpoint(kept=list(owner.variables))
    serving = _signature(serve, flat)
    _write(_target(path), lambda draft: tf.saved_model.save(holder, draft, serving), serving, None)


def _target(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if folder.is_file() or (
        folder.is_dir() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists()
    ):
        raise UserError(f"{folder} exists and is not a SavedModel. Export to another folder.")
    return folder


def check_finite(variables: Iterable[tf.Variable]) -> None:
    for variable in variables:
        if variable.dtype.is_floating and not np.isfinite(variable.numpy()).all():
            raise UserError(
                f"The weights hold NaN or infinity ({variable.name}), so they are not saved. "
                "Check that the observations are finite, or lower the learning rate."
            )


def _write(
    folder: Path, save: Callable[[str], None], serving: Any, facts: Mapping[str, Any] | None
) -> None:
    traced = serving.get_concrete_function()
    card = {
        "format_version": FORMAT_VERSION,
        "inputs": {spec.name: _described(spec) for spec in serving.input_signature},
        "outputs": {name: _described(x) for name, x in traced.structured_outputs.items()},
        **(facts or {}),
        "versions": {"tfgail": __version__, "tensorflow": tf.__version__},
    }
    with files.replacing_folder(folder) as draft:
        save(str(draft))
        files.write_json(draft / "tfgail.json", card)


def _described(tensor: Any) -> dict[str, Any]:
    return {"shape": tensor.shape.as_list(), "dtype": tensor.dtype.name}


def _signature(serve: Callable[[dict[str, tf.Tensor]], Any], inputs: dict[str, Any]) -> Any:
    return tf.function(
        lambda *tensors: serve(dict(zip(inputs, tensors, strict=True))),
        input_signature=[
            tf.TensorSpec([None, *s.shape], s.dtype, name) for name, s in inputs.items()
        ],
        autograph=False,
    )


class _GreedyPolicy(TFPolicy):
    """Takes the clipped mode. It has no distribution, which would need TFP to be loaded."""

    def __init__(self, policy: TFPolicy) -> None:
        specs = policy.time_step_spec, policy.action_spec, policy.policy_state_spec
        super().__init__(*specs, clip=False)
        self._policy = policy

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        step = self._greedy(time_step, policy_state)
        return PolicyStep(
            tf.nest.map_structure(_clipped, step.action, self.action_spec), step.state
        )

    def _greedy(self, time_step: TimeStep, state: Any) -> PolicyStep:
        """Avoids a distribution where it can, since ONNX lacks their operations."""
        if isinstance(self._policy, SequencePolicy):
            return self._policy._action(time_step, state)
        if isinstance(self._policy, ActorPolicy):
            return self._policy.greedy_step(time_step, state)
        try:
            step = self._policy.distribution(time_step, state)
        except NotImplementedError:
            return self._policy.action(time_step, state)
        return step._replace(action=tf.nest.map_structure(_mode, step.action))


def _mode(distribution: Any) -> tf.Tensor:
    is_certain = isinstance(distribution, tfp.distributions.Deterministic)
    return distribution.loc if is_certain else distribution.mode()


def _clipped(action: tf.Tensor, spec: Any) -> tf.Tensor:
    if not isinstance(spec, BoundedTensorSpec):
        return action
    if spec.dtype.is_floating:
        return tf.minimum(tf.maximum(action, spec.minimum), spec.maximum)
    # TFLite would turn a clip from 0 to 6 into an operation that it has only for floats.
    action = tf.where(action < spec.minimum, spec.minimum, action)
    return tf.where(action > spec.maximum, spec.maximum, action)


def named(nest: Any, whole: str) -> dict[str, Any]:
    """Flattens a nest, naming each part by its keys, or after `whole` where it has none."""
    if not tf.nest.is_nested(nest):
        return {whole: nest}
    prefix = "" if isinstance(nest, dict) else f"{whole}_"
    return {prefix + path: leaf for path, leaf in nest_utils.flatten_with_joined_paths(nest, "_")}


def _named_state(state: Any) -> dict[str, Any]:
    return {f"state_{index}": leaf for index, leaf in enumerate(tf.nest.flatten(state))}


def _serving_signature(policy: TFPolicy) -> Any:
    step_spec = policy.time_step_spec
    observations = named(step_spec.observation, "observation")
    states = _named_state(policy.policy_state_spec)
    first = {"is_first": tf.TensorSpec((), tf.bool)} if states else {}

    def serve(given: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        batch = tf.shape(next(iter(given.values())))[:1]

        def filled(spec: Any, value: int) -> Any:
            return tf.nest.map_structure(
                lambda s: tf.fill([batch[0], *s.shape], tf.cast(value, s.dtype)), spec
            )

        time_step = TimeStep(
            tf.where(given["is_first"], FIRST, MID) if states else tf.fill(batch, MID),
            filled(step_spec.reward, 0),
            filled(step_spec.discount, 1),
            tf.nest.pack_sequence_as(step_spec.observation, [given[k] for k in observations]),
        )
        state = tf.nest.pack_sequence_as(policy.policy_state_spec, [given[k] for k in states])
        step = policy.action(time_step, state)
        # The signature should state the sizes, and TFLite has no `ensure_shape`.
        action, state = tf.nest.map_structure(
            lambda x, spec: tf.reshape(x, [-1, *spec.shape]),
            (step.action, step.state),
            (policy.action_spec, policy.policy_state_spec),
        )
        return named(action, "action") | _named_state(state)

    return _signature(serve, observations | states | first)
