"""Acts with an exported policy, through its plain signatures."""

import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.ends import FIRST
from tfgail.core.errors import UserError
from tfgail.core.queue_options import QueueOptions
from tfgail.networks.action_queue import OPTIONS_VARIABLE
from tfgail.policies import signature_names as naming
from tfgail.policies.export import FORMAT_VERSION, target_folder
from tfgail.runtime import files


def is_intact(folder: Path) -> bool:
    """Returns whether the folder holds an export that loads, with its description."""
    try:
        return bool(ServedPolicy(folder).card)
    except UserError:
        return False


class ServedPolicy:
    """Maps a batch of time steps to actions, and carries the policy's memory if it has any.

    Args:
        path: A SavedModel with the `serving_default` signature, or a run folder that holds one.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = Path(path).expanduser()
        found = [p for p in (given, given / "policy") if (p / "saved_model.pb").is_file()]
        if not found:
            raise UserError(f"{given} is neither a finished run's folder nor a SavedModel.")
        self.path = found[0]
        try:
            self._model = tf.saved_model.load(str(self.path))
            self._serve = self._model.signatures["serving_default"]
        # A damaged or foreign model can make the loader raise almost anything.
        except Exception as error:
            raise UserError(
                f"{self.path} is damaged, or is not a policy that tfgail.export_policy wrote "
                f"({type(error).__name__}: {error}). If it is a run's, the command that trained it "
                "exports it again."
            ) from error
        self._inputs = self._serve.structured_input_signature[1]
        self._initial_state = self._model.signatures.get("initial_state")
        self._state_names = list(getattr(self._initial_state, "structured_outputs", ()))
        self._state: dict[str, tf.Tensor] = {}
        self._observation_names: list[str] = []
        self._action_spec: Any = None
        self._changed_entries: dict[str, Any] = {}

    @property
    def model(self) -> Any:
        """The loaded SavedModel."""
        return self._model

    @property
    def variables(self) -> list[tf.Variable]:
        """The policy's variables, in the order of the description's `variables`."""
        return list(getattr(self._model, "model_variables", ()))

    @property
    def card(self) -> dict[str, Any]:
        """The description in tfgail.json, which is empty if there is no such file."""
        path = self.path / "tfgail.json"
        try:
            card = json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise UserError(f"{path} is damaged. Delete it, or export the policy again.") from error
        if card.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer tfgail. Upgrade to open it.")
        return card | self._changed_entries

    @property
    def signatures(self) -> Any:
        """The SavedModel's concrete functions, by name."""
        return self._model.signatures

    def change_queue(self, **changes: Any) -> None:
        """Changes how the loaded policy plays its chunks. The folder stays as it is."""
        if not (stored := self.card.get("queue")):
            raise UserError(
                f"--{next(iter(changes))} needs a policy that predicts chunks of actions. "
                f"{self.path} does not, or was exported by tfgail 0.1.0."
            )
        options = QueueOptions(**stored | changes)
        (variable,) = (x for x in self.variables if OPTIONS_VARIABLE in x.name)
        variable.assign(options.as_vector())
        self._changed_entries["queue"] = dataclasses.asdict(options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a copy of the export, with any changes to its queue."""
        with files.replacing_folder(target_folder(path)) as draft:
            shutil.copytree(self.path, draft, dirs_exist_ok=True)
            tf.saved_model.save(self._model, str(draft), dict(self.signatures))
            files.write_json(draft / "tfgail.json", self.card)

    def input_names(self, observation: Any) -> list[str]:
        """Returns the signatures' name for each array of an observation, or of its spec."""
        reserved = naming.memory_inputs(self._state_names)
        return naming.input_names(observation, "observation", reserved)

    def check_fits(self, observation_spec: Any, action_spec: Any) -> None:
        """Raises unless the names and shapes match. Actions then come in the spec's structure."""
        self._action_spec = action_spec
        names = self.input_names(observation_spec) + self._action_names()
        leaves = tf.nest.flatten((observation_spec, action_spec))
        wanted = [(name, tuple(leaf.shape)) for name, leaf in zip(names, leaves, strict=True)]
        found = [
            (name, tuple(spec.shape[1:]))
            for name, spec in (*self._inputs.items(), *self._serve.structured_outputs.items())
            if name not in naming.memory_inputs(self._state_names)
        ]
        if sorted(found) != sorted(wanted):
            raise UserError(
                f"The policy in {self.path} does not fit the environment: it has the shapes "
                f"{dict(found)}, and the environment has {dict(wanted)}."
            )

    def __call__(self, time_step: TimeStep) -> Any:
        """Returns the greedy actions for a batch of time steps."""
        names = self._observation_names or self.input_names(time_step.observation)
        self._observation_names = names
        inputs = {
            name: tf.constant(np.asarray(x), self._inputs[name].dtype)
            for name, x in zip(names, tf.nest.flatten(time_step.observation), strict=True)
        }
        if self._initial_state is not None:
            first = time_step.step_type == FIRST
            if not self._state or first.all():
                self._state = self._initial_state(batch_size=tf.constant(len(first)))
            inputs |= {"is_first": tf.constant(first), **self._state}
        self._state = self._serve(**inputs)
        actions = [self._state.pop(name).numpy() for name in self._action_names()]
        return tf.nest.pack_sequence_as(self._action_spec, actions)

    def _action_names(self) -> list[str]:
        return naming.output_names(self._action_spec, "action", self._state_names)
