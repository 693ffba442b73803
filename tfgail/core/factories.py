"""Calls a class or function from the user's configuration with the arguments that it names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def parameters_of(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Gin and Keras hide a class's signature, so a class's come from its constructor."""
    while isinstance(factory, functools.partial) and isinstance(factory.func, type):
        factory = factory.func
    target = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    return {name: x for name, x in inspect.signature(target).parameters.items() if name != "self"}
