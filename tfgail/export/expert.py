"""An expert that can be asked what it would do."""

import importlib
import inspect
import operator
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
from tfgail.export.served import ServedPolicy

# From a batch of time steps to a batch of actions.
Expert = Callable[[TimeStep], np.ndarray]


def load_expert(source: Any, observation_spec: Any, action_spec: Any) -> Expert:
    """Opens a run folder, a SavedModel, or a function (or `module:function`) of one observation.

    An export that is loaded already is used as it is.
    """
    ask: Expert
    if (function := function_of(source)) is not None:
        ask = _row_by_row(function)
    else:
        ask = served = source if isinstance(source, ServedPolicy) else ServedPolicy(source)
        served.check_fits(observation_spec, action_spec)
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


def function_of(source: Any) -> Callable[[Any], Any] | None:
    """Returns the expert's function, or None if it is a folder. A class is instantiated."""
    if isinstance(source, ServedPolicy):
        return None
    if not callable(source):
        if Path(source).expanduser().exists() or ":" not in str(source):
            return None
        source = _imported(source)
    if not inspect.isclass(source):
        return source
    make: Callable[[], Any] = source
    try:
        return make()
    except Exception as error:
        raise UserError(f"The expert raised {type(error).__name__}: {error}") from error


def start_episode(function: Any) -> None:
    """Calls the `reset()` of an expert, or of the object whose method it is, if it has one."""
    owner = function if hasattr(function, "reset") else getattr(function, "__self__", None)
    try:
        if callable(reset := getattr(owner, "reset", None)):
            reset()
    except Exception as error:
        raise UserError(f"The expert's reset() raised {type(error).__name__}: {error}") from error


def _imported(name: str) -> Callable[[Any], Any]:
    module, _, function = name.partition(":")
    try:
        return operator.attrgetter(function)(importlib.import_module(module))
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
