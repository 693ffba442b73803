"""Calls into a simulator, which may raise, hang, or break its own spaces."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfgail.core.errors import UserError
from tfgail.runtime.watchdog import waiting_for

_ENVIRONMENT = waiting_for("The environment")


def guarded(call: Callable[..., Any], *arguments: Any) -> Any:
    """Calls into a simulator under the watchdog, and turns its exceptions into a `UserError`."""
    try:
        with _ENVIRONMENT:
            return call(*arguments)
    except UserError:
        raise
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"The environment raised {type(error).__name__}: {error} ({where.filename}, line "
            f"{where.lineno}). Once that is fixed, the same command resumes."
        ) from error


class CheckedObservations(gymnasium.ObservationWrapper):
    """Refuses an observation whose keys or shapes are not those that the environment declares."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._shapes = _declared_shapes(env.observation_space)

    def observation(self, observation: Any) -> Any:
        if (found := _shapes(observation, self._shapes)) != self._shapes:
            raise UserError(
                f"The environment gave an observation of shape {found}, but it declares the shape "
                f"{self._shapes}. Correct the observation, or else its space or spec."
            )
        return observation


def _declared_shapes(space: gymnasium.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _declared_shapes(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return [_declared_shapes(part) for part in space.spaces]
    return space.shape or ()


def _shapes(value: Any, declared: Any) -> Any:
    """Returns the shapes in the form of `declared`. Keys that it lacks are never read."""
    if isinstance(value, Mapping):
        known = declared if isinstance(declared, dict) else dict.fromkeys(value, ())
        return {key: _shapes(value[key], part) for key, part in known.items() if key in value}
    if isinstance(declared, list) and np.iterable(value):
        return list(map(_shapes, value, declared + [()] * len(value)))  # type: ignore[arg-type]
    return np.shape(value)
