"""Applies the user's wrappers, whether they are written for Gymnasium or for TF-Agents."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from tfgail.core.errors import UserError
from tfgail.envs.recipe import name_of


def as_gymnasium(env: Any, maker: Any) -> gymnasium.Env:
    """Returns what `maker` made as a Gymnasium environment."""
    if isinstance(env, gymnasium.Env):
        return env
    from tfgail.envs import py_environments  # Gymnasium's own environments need no TensorFlow.

    if (converted := py_environments.as_py_environment(env)) is None:
        raise UserError(
            f"{name_of(maker)} must return a single PyEnvironment or Gymnasium environment, "
            f"not {env!r}."
        )
    return py_environments.FromPyEnvironment(converted)


def wrap(env: gymnasium.Env, wrappers: Sequence[Callable[[Any], Any]]) -> gymnasium.Env:
    """Applies the wrappers in order, each to the kind of environment that it is written for."""
    for wrapper in wrappers:
        env = as_gymnasium(_apply(wrapper, env), wrapper)
    return env


def _apply(wrapper: Callable[[Any], Any], env: gymnasium.Env) -> Any:
    kind = wrapper.func if isinstance(wrapper, functools.partial) else wrapper
    if isinstance(kind, type) and issubclass(kind, gymnasium.Env):
        return wrapper(env)
    from tfgail.envs.py_environments import FromPyEnvironment, as_py_environment

    if isinstance(kind, type):
        return wrapper(as_py_environment(env))
    # A function does not say which kind it takes, so it first gets the kind that was made last.
    kinds = [env, as_py_environment(env)]
    first, second = reversed(kinds) if isinstance(env, FromPyEnvironment) else kinds
    try:
        result = wrapper(first)
    except (AssertionError, AttributeError, TypeError) as error:
        try:
            return wrapper(second)
        except (AssertionError, AttributeError, TypeError):
            raise error from None
    # TF-Agents' wrappers accept anything, and fail only when they are stepped.
    return wrapper(second) if getattr(result, "_env", None) is env else result
