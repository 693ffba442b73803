"""Reads gin's bindings and registry, for which it has no public interface."""

from typing import Any

import gin

# A scope, which may be empty, and a configurable's full name.
Key = tuple[str, str]


def bindings() -> dict[Key, dict[str, Any]]:
    """Returns a copy of the parameters that are bound for each configurable."""
    return {key: dict(values) for key, values in gin.config._CONFIG.items()}


def was_called(key: Key) -> bool:
    """Returns whether the configurable has been called since the configuration was cleared."""
    return key in gin.config._OPERATIVE_CONFIG


def referenced_scopes() -> set[str]:
    """Returns the scopes that some `@scope/name` reference opens."""
    references = gin.config.iterate_references(gin.config._CONFIG)
    return {scope for reference in references for scope in reference.scopes}


def registered_names() -> list[str]:
    """Returns the full name of every configurable."""
    return [name for name, _ in gin.config._REGISTRY.items()]


def wrapped(name: str) -> Any:
    """Returns the function or class behind a configurable's full or partial name."""
    return gin.config._REGISTRY.get_match(name).wrapped
