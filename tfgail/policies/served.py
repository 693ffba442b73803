"""Acts with an exported policy, through its plain signatures."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.ends import FIRST
from tfgail.core.errors import UserError
from tfgail.policies.export import FORMAT_VERSION, named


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
                f"{self.path} is not a policy with the signature that tfgail.export_policy writes "
                f"({type(error).__name__}: {error})."
            ) from error
        self._inputs = self._serve.structured_input_signature[1]
        self._state: dict[str, tf.Tensor] = {}
        self._action_spec: Any = None

    @property
    def variables(self) -> list[tf.Variable]:
        return list(getattr(self._model, "model_variables", ()))

    @property
    def card(self) -> dict[str, Any]:
        """The content of tfgail.json; empty if there is none."""
        path = self.path / "tfgail.json"
        try:
            card = json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise UserError(f"{path} is damaged. Delete it, or export the policy again.") from error
        if card.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer tfgail. Upgrade to open it.")
        return card

    @property
    def signatures(self) -> Any:
        return self._model.signatures

    def check_fits(self, observation_spec: Any, action_spec: Any) -> None:
        """From then on, actions come in the structure of `action_spec`."""
        self._action_spec = action_spec
        parts = [
            *named(observation_spec, "observation").items(),
            *named(action_spec, "action").items(),
        ]
        wanted = {name: tuple(spec.shape) for name, spec in parts}
        found = {
            name: tuple(spec.shape[1:])
            for name, spec in {**self._inputs, **self._serve.structured_outputs}.items()
            if name in wanted or not name.startswith(("state_", "is_first"))
        }
        if found != wanted:
            raise UserError(
                f"The policy in {self.path} does not fit the environment: it has the shapes "
                f"{found}, and the environment has {wanted}."
            )

    def __call__(self, time_step: TimeStep) -> Any:
        given = named(time_step.observation, "observation")
        inputs = {
            name: tf.constant(np.asarray(x), self._inputs[name].dtype) for name, x in given.items()
        }
        if "initial_state" in self._model.signatures:
            first = time_step.step_type == FIRST
            if not self._state or first.all():
                self._state = self._model.signatures["initial_state"](
                    batch_size=tf.constant(len(first))
                )
            inputs |= {"is_first": tf.constant(first), **self._state}
        self._state = self._serve(**inputs)
        actions = [self._state.pop(name).numpy() for name in named(self._action_spec, "action")]
        return tf.nest.pack_sequence_as(self._action_spec, actions)
