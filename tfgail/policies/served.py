"""Acts with an exported policy, through its plain signatures."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.ends import FIRST
from tfgail.core.errors import UserError
from tfgail.policies.export import named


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
            self._action = self._serve.structured_outputs["action"]
        # A damaged or foreign model can make the loader raise almost anything.
        except Exception as error:
            raise UserError(
                f"{self.path} is not a policy with the signature that tfgail.export_policy writes "
                f"({type(error).__name__}: {error})."
            ) from error
        self._inputs = self._serve.structured_input_signature[1]
        self._state: dict[str, tf.Tensor] = {}

    @property
    def variables(self) -> list[tf.Variable]:
        return list(getattr(self._model, "model_variables", ()))

    def check_fits(self, observation_spec: Any, action_spec: Any) -> None:
        wanted = {
            name: tuple(s.shape) for name, s in named(observation_spec, "observation").items()
        }
        wanted["action"] = tuple(action_spec.shape)
        found = {
            name: tuple(spec.shape[1:])
            for name, spec in {**self._inputs, "action": self._action}.items()
            if name in wanted or not name.startswith(("state_", "is_first"))
        }
        if found != wanted:
            raise UserError(
                f"The policy in {self.path} does not fit the environment: it has the shapes "
                f"{found}, and the environment has {wanted}."
            )

    def __call__(self, time_step: TimeStep) -> np.ndarray:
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
        return self._state.pop("action").numpy()
