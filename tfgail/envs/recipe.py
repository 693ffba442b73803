"""Names the functions that make an environment, so that a later process can find them again."""

import contextlib
import functools
import importlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfgail.adapters import gin_registry
from tfgail.core.errors import UserError, nearest


def name_of(function: Any) -> str:
    """Returns `module:name`, which is the same in every process, importable or not."""
    while isinstance(function, functools.partial):
        function = function.func
    if not hasattr(function, "__qualname__"):
        function = type(function)
    return f"{function.__module__}:{function.__qualname__}"


def import_module(name: str) -> Any:
    """Imports a module by its name, or by the path of its file."""
    if name.endswith(".py"):
        path = Path(name).expanduser().resolve()
        search([str(path.parent)])
        name = path.stem
    try:
        return importlib.import_module(name)
    # The user's module may raise anything.
    except Exception as error:
        raise UserError(
            f"Cannot import {name!r} for the environment: {type(error).__name__}: {error}. It must "
            "be installed, in the current folder or on PYTHONPATH."
        ) from error


def search(folders: Iterable[str]) -> None:
    """Lets imports find modules in these folders, after all others."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def resolve(text: str) -> str | Callable[..., Any]:
    """Returns the function that `module:function` names, or else the text as a Gymnasium id."""
    module_name, _, name = text.rpartition(":")
    if not module_name:
        return text
    module = import_module(module_name)
    is_path = all(part.isidentifier() for part in name.split("."))
    if not is_path or any(spec.name == name for spec in gymnasium.registry.values()):
        return f"{module.__name__}:{name}"
    function = _attribute(module, name)
    if not callable(function):
        raise UserError(
            f"The module {module_name} neither has a function {name!r} nor registers such an "
            f"environment.{nearest(name, [x for x in vars(module) if not x.startswith('_')])}"
        )
    return function


def _attribute(module: Any, path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)


def describe(function: Any) -> dict[str, Any] | None:
    """Returns the JSON from which `find` gives `function` again, or None if there is none."""
    if isinstance(function, functools.partial):
        inner = None if function.args or not is_json(function.keywords) else describe(function.func)
        return inner and inner | {"kwargs": function.keywords}
    name = name_of(function)
    module, _, path = name.partition(":")
    found = None if module == "__main__" else _attribute(sys.modules.get(module), path)
    if found is None:
        return None
    if selector := gin_registry.selector_of(function):
        return {"name": name, "gin": selector}
    return {"name": name} if found == function else None


def find(description: Mapping[str, Any]) -> Callable[..., Any]:
    """Returns the function that `describe` described."""
    module, _, path = description["name"].partition(":")
    function = _attribute(import_module(module), path)
    if function is None:
        raise UserError(f"The run used {description['name']}, which no longer exists.")
    if "gin" in description:
        function = gin_registry.configurable(description["gin"])
    kwargs = description.get("kwargs")
    return functools.partial(function, **kwargs) if kwargs else function


def context_of(env: Any, wrappers: Iterable[Any]) -> dict[str, Any]:
    """Returns the imports, their folders and the gin bindings that the functions may rely on."""
    modules, text = gin_registry.users_config()
    if isinstance(env, str):
        # The module that defines an id's class is usually the one that registers it.
        entry_point = getattr(gymnasium.registry.get(env), "entry_point", None)
        env = name_of(entry_point) if callable(entry_point) else entry_point or env
    names = [x if isinstance(x, str) else name_of(x) for x in (env, *wrappers)]
    modules += [name.partition(":")[0] for name in names if ":" in name]
    modules = [x for x in dict.fromkeys(modules) if not x.startswith(("__main__", "gymnasium."))]
    folders = dict.fromkeys(filter(None, map(_folder_of, modules)))
    return {"imports": modules, "folders": list(folders), "gin": text}


def restore_context(context: Mapping[str, Any]) -> None:
    """Repeats the imports and bindings. A missing module is an error only once it is needed."""
    search(context.get("folders", ()))
    for module in context.get("imports", ()):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)
    gin_registry.restore(context.get("gin", ""))


def _folder_of(module: str) -> str | None:
    """Returns the folder from which a module that is not installed was imported."""
    try:
        path = Path(inspect.getfile(sys.modules[module])).resolve()
    except (KeyError, TypeError):
        return None
    if "site-packages" in path.parts or module.startswith("tfgail."):
        return None
    return str(path.parents[module.count(".") + (path.stem == "__init__")])


def is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
