"""Changes how gin resolves names, and moves a user's bindings to another process."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gin

_OURS = "tfgail."


def yield_short_names() -> None:
    """Makes a short name that tfgail shares with another package mean the other package's.

    `PPOAgent.num_epochs` then stays TF-Agents', and `GAILAgent.reward` is still tfgail's.
    """
    gin.config._REGISTRY.matching_selectors = known_selectors


def known_selectors(name: str) -> list[str]:
    """Returns the registered names that `name` may stand for. It never imports anything."""
    registry = gin.config._REGISTRY
    found = type(registry).matching_selectors(registry, name)
    return [selector for selector in found if not selector.startswith(_OURS)] or found


def unlock() -> None:
    """Undoes the lock of `gin.finalize`, under which no `@gin.configurable` can be imported."""
    gin.config._set_config_is_locked(False)


@contextlib.contextmanager
def importing_on_demand() -> Iterator[None]:
    """While parsing, an unknown `module.name` imports the module and registers the name."""
    registry = gin.config._REGISTRY
    known = registry.matching_selectors

    def matching_selectors(name: str) -> list[str]:
        if not known(name) and not name.startswith(_OURS):
            module, _, attribute = name.rpartition(".")
            found = getattr(_module_or_none(module), attribute, None)
            if callable(found) and not known(name):
                if configurable := gin.config._inverse_lookup(found):
                    return [configurable.selector]
                gin.external_configurable(found, attribute, module)
        return known(name)

    registry.matching_selectors = matching_selectors
    try:
        yield
    finally:
        registry.matching_selectors = known


def _module_or_none(name: str) -> Any:
    try:
        return importlib.import_module(name) if name else None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise  # The module exists, and lacks something that it imports.


def selector_of(function: Any) -> str | None:
    """Returns the `scope/full.name` under which gin gave out `function`, or None."""
    for reference in gin.config.iterate_references(gin.config._CONFIG):
        if reference.scoped_configurable_fn is function:
            return "/".join([*reference.scopes, reference.configurable.selector])
    return None


def key_of(function: Any) -> tuple[str, str] | None:
    """Returns the scope and the full name under which gin gave out `function`, or None."""
    scope, _, name = (selector_of(function) or "").rpartition("/")
    return (scope, name) if name else None


def configurable(selector: str) -> Callable[..., Any]:
    """Returns the function or class that `@selector` stands for."""
    with importing_on_demand():
        return gin.get_configurable(selector)


def bound_arguments(function: Any) -> dict[str, Any]:
    """Returns what gin would pass to `function`. An `@name()` stays an uncallable reference."""
    try:
        bound = gin.get_bindings(selector_of(function) or function, resolve_references=False)
    except (TypeError, ValueError):  # It is not registered.
        return {}
    return {name: _resolved(value) for name, value in bound.items()}


def _resolved(value: Any) -> Any:
    if not isinstance(value, gin.config.ConfigurableReference):
        return value
    if value.configurable.wrapped is gin.config.macro:
        return _resolved(gin.config._CONFIG.get(value.config_key, {}).get("value"))
    return value if value.evaluate else value.scoped_configurable_fn


def users_config() -> tuple[list[str], str]:
    """Returns the modules to import and the gin text that restore every binding but tfgail's."""
    registry = gin.config._REGISTRY
    theirs = {
        key: values
        for key, values in gin.config._CONFIG.items()
        if not key[1].startswith(_OURS) or key[1].startswith(f"{_OURS}load_")
    }
    used = [registry[selector] for _, selector in theirs]
    used += [reference.configurable for reference in gin.config.iterate_references(theirs)]
    modules = {statement.module for statement in gin.config._IMPORTS if not statement.is_from}
    modules |= {inspect.unwrap(each.wrapped).__module__ for each in used}
    modules = {name for name in modules if name.partition(".")[0] not in ("tfgail", "gin")}
    if any(each.selector.startswith(_OURS) for each in used):
        modules.add("tfgail.config")
    # Full names, since a short one may be unknown or ambiguous among other imports.
    lines = [
        f"{scope} = {_text(value)}"
        if selector == "gin.macro"
        else f"{scope and f'{scope}/'}{selector}.{name} = {_text(value)}"
        for (scope, selector), values in theirs.items()
        for name, value in values.items()
        if gin.config._is_literally_representable(value)
    ]
    return sorted(modules), "\n".join(lines)


def _text(value: Any) -> str:
    if isinstance(value, gin.config.ConfigurableReference) and not repr(value).startswith("%"):
        return f"@{'/'.join([*value.scopes, value.configurable.selector])}{'()' * value.evaluate}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(key)}: {_text(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = "".join(f"{_text(item)}, " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return repr(value)


def restore(text: str) -> None:
    """Binds what `users_config` gave, less the names that cannot be imported here."""
    with gin.unlock_config(), importing_on_demand():
        gin.parse_config(text, skip_unknown=True)
