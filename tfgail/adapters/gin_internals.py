"""Reads and restores gin's bindings and registry, for which it has no public interface."""

import contextlib
import copy
import io
from collections.abc import Callable, Iterator
from typing import Any

import gin

# A scope, which may be empty, and a configurable's full name.
Key = tuple[str, str]
Bindings = dict[Key, dict[str, Any]]


def bindings() -> Bindings:
    """Returns a copy of the parameters that are bound for each configurable."""
    return {key: dict(values) for key, values in gin.config._CONFIG.items()}


def merged(first: Bindings, second: Bindings) -> Bindings:
    """Returns the bindings of both. A parameter that both bind has the second's value."""
    return {key: first.get(key, {}) | second.get(key, {}) for key in first.keys() | second.keys()}


def short_name(key: Key, parameter: str) -> str:
    """Returns `scope/Class.parameter`, as a run's record spells it."""
    return "/".join(filter(None, (key[0], f"{key[1].rpartition('.')[2]}.{parameter}")))


def reference_to(value: Any) -> Any:
    """Returns `@name` for a class or function that is registered, and any other value as it is."""
    selector = selector_of(value) if callable(value) else None
    return gin.config.parse_value(f"@{selector}") if selector else value


def unbind(key: Key, parameter: str) -> None:
    del gin.config._CONFIG[key][parameter]


def record_use(key: Key, values: dict[str, Any]) -> None:
    """Makes the operative configuration say that the configurable was called with these values."""
    gin.config._OPERATIVE_CONFIG.setdefault(key, {}).update(values)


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


def selector_of(value: Any) -> str | None:
    """Returns the full name under which a class or function is registered, or None."""
    named = (name for name, each in gin.config._REGISTRY.items() if each.wrapped is value)
    return next(named, None)


def add_defaults(defaults: Bindings) -> None:
    """Binds each of these parameters that is not bound yet."""
    for key, values in defaults.items():
        gin.config._CONFIG[key] = values | gin.config._CONFIG.get(key, {})


@contextlib.contextmanager
def including(find: Callable[[str], Any], read: Callable[[Any], str]) -> Iterator[None]:
    """While parsing, an `include` is the text that `read` gives for whatever `find` finds.

    Gin's own search logs an error for each folder that lacks the file, so it comes second.
    """
    readers = gin.config._FILE_READERS
    readers.insert(0, (lambda name: io.StringIO(read(find(name))), find))
    try:
        yield
    finally:
        del readers[0]


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Puts gin's configuration back as it was, whatever the block clears or binds."""
    config = gin.config
    stores = (config._CONFIG, config._OPERATIVE_CONFIG, config._SINGLETONS, config._IMPORTS)
    saved = [copy.copy(store) for store in stores]
    paths, is_locked = list(config._LOCATION_PREFIXES), gin.config_is_locked()
    try:
        yield
    finally:
        for store, content in zip(stores, saved, strict=True):
            store.clear()
            store.update(content)
        config._LOCATION_PREFIXES[:] = paths
        config._set_config_is_locked(is_locked)
