"""An expert that can be asked what it would do."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tree
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.episode import rows
from tfgail.core.errors import UserError
from tfgail.data.recording import stacked
from tfgail.policies.served import ServedPolicy

# From a batch of time steps to a batch of actions.
Expert = Callable[[TimeStep], np.ndarray]


def load_expert(source: Any, observation_spec: Any, action_spec: Any) -> Expert:
    """Opens a run folder, a SavedModel, or a function (or `module:function`) of one observation."""
    ask: Expert
    if callable(source):
        ask = _row_by_row(source)
    elif Path(source).expanduser().exists() or ":" not in str(source):
        ask = served = ServedPolicy(source)
        served.check_fits(observation_spec, action_spec)
    else:
        ask = _row_by_row(_imported(source))
    if tree.is_nested(action_spec):
        return ask
    low, high = specs.bounds(action_spec)

    def expert(time_step: TimeStep) -> np.ndarray:
        actions, count = ask(time_step), len(time_step.step_type)
        actions = np.stack(actions, 1) if isinstance(actions, tuple) else np.asarray(actions)
        if actions.dtype.kind not in "biuf" or actions.size != count * low.size:
            raise UserError(f"The expert gave {actions[0]!r}, but actions have shape {low.shape}.")
        actions = actions.reshape(count, *low.shape)
        allowed = actions.clip(low, high).astype(specs.numpy_dtype(action_spec))
        wrong = ~np.isfinite(actions) if specs.is_continuous(action_spec) else allowed != actions
        if wrong.any():
            raise UserError(f"The expert gave the impossible action {actions[wrong][0]}.")
        return allowed

    return expert


def _imported(name: str) -> Callable[[Any], Any]:
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot load the expert {name!r}: {error}. Give a run folder, a SavedModel, or "
            "module:function."
        ) from error


def _row_by_row(function: Callable[[Any], Any]) -> Expert:
    def ask(step: TimeStep) -> Any:
        try:
            return stacked(
                [function(rows(step.observation, i)) for i in range(len(step.step_type))]
            )
        except Exception as error:
            raise UserError(f"The expert raised {type(error).__name__}: {error}") from error

    return ask
