"""Describes the state of the modules that define an environment, so two processes can compare it.

A worker imports them afresh, and so lacks whatever the program has set, patched or registered.
"""

import dataclasses
import enum
import functools
import hashlib
import numbers
import os
import pickle
import random
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from tfgail.envs.copies import innermost

State = dict[str, dict[str, str]]
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")
# Of these packages, only the modules that define the environment's classes are compared.
_FRAMEWORKS = ("gymnasium", "gym", "tf_agents", "tfgail", "gin")
_PLAIN = (str, bytes, numbers.Number, np.generic, os.PathLike, enum.Enum, range, type(None))
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MAX_DEPTH = 6
_REGISTRATION = "its registration"


def state_of(env: gymnasium.Env, modules: Iterable[str] | None = None) -> State:
    """Returns a digest of each global of `modules`; by default, of those that `env` may rely on."""
    classes = type(innermost(env)).__mro__
    defining = {x.__module__ for x in classes} - set(sys.stdlib_module_names)
    packages = {name.partition(".")[0] for name in defining} - set(_FRAMEWORKS)

    def is_relevant(name: str) -> bool:
        package, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
        is_users = bool(file) and not any(part in str(file) for part in _INSTALLED)
        is_users &= package not in (*_FRAMEWORKS, "__main__", "__mp_main__")
        return (name in defining and package != "tfgail") or package in packages or is_users

    names = set(filter(is_relevant, list(sys.modules)) if modules is None else modules)
    digester = _Digester(names)
    state = {x: digester.members(sys.modules[x]) for x in names if x in sys.modules}
    spec = env.spec and (env.spec.entry_point, env.spec.kwargs, env.spec.max_episode_steps)
    return state | {_REGISTRATION: {"": digester.digest(spec)}}


def first_difference(ours: State, theirs: State) -> str | None:
    """Returns the name of something that differs in a module that both have imported."""
    for module in sorted(ours.keys() & theirs.keys()):
        for name in sorted(ours[module].keys() | theirs[module].keys()):
            if ours[module].get(name) != theirs[module].get(name):
                return f"{module}.{name}" if name else module
    return None


class _Digester:
    """Looks inside plain data, and inside the classes, functions and objects of some modules."""

    def __init__(self, modules: set[str]) -> None:
        self._modules = modules
        self._known: dict[tuple[int, int], tuple[Any, str]] = {}

    def members(self, owner: Any, depth: int = 0) -> dict[str, str]:
        """Leaves out what changes as a side effect, such as submodules and caches."""
        return {
            name: self.digest(value, depth)
            for name, value in list(vars(owner).items())
            if not isinstance(value, types.ModuleType)
            and not (isinstance(value, dict) and (name == "metadata" or "cache" in name.lower()))
            and (not name.startswith("__") or isinstance(value, types.FunctionType))
        }

    def digest(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, _PLAIN):
            return repr(value) if not isinstance(value, str | bytes) else _hashed(repr(value))
        if (key := (id(value), depth)) not in self._known:
            parts = self._parts(value, depth + 1) if depth < _MAX_DEPTH else ""
            self._known[key] = value, _hashed(f"{type(value).__qualname__}{parts}")
        return self._known[key][1]

    def _parts(self, value: Any, depth: int) -> Any:
        each = functools.partial(self.digest, depth=depth)
        if isinstance(value, np.ndarray):
            return each(value.tolist()) if value.dtype == object else _hashed(value.tobytes())
        if isinstance(value, (*_GENERATORS, gymnasium.Space)):
            return (
                repr(value) if isinstance(value, gymnasium.Space) else _hashed(pickle.dumps(value))
            )
        if isinstance(value, dict | types.MappingProxyType):
            return _entries(value, each)
        if isinstance(value, set | frozenset):
            return sorted(map(each, value))
        if isinstance(value, list | tuple):
            return list(map(each, value))
        if isinstance(value, functools.partial):
            return each((value.func, value.args, value.keywords))
        if isinstance(value, staticmethod | classmethod | property):
            return each(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, types.CodeType):
            return _hashed(value.co_code), value.co_names, each(value.co_consts)
        if isinstance(value, type | types.FunctionType):
            return value.__module__, value.__qualname__, self._definition(value, depth)
        is_record = dataclasses.is_dataclass(value) or "Namespace" in type(value).__name__
        if (is_record or type(value).__module__ in self._modules) and hasattr(value, "__dict__"):
            return sorted(self.members(value, depth).items())
        return None

    def _definition(self, value: Any, depth: int) -> Any:
        if value.__module__ not in self._modules:
            return None
        if isinstance(value, type):
            return sorted(self.members(value, depth).items())
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)
        return self.digest(parts, depth)


def _entries(mapping: Mapping[Any, Any], digest: Any) -> list[tuple[str, str]]:
    return sorted((digest(key), digest(value)) for key, value in list(mapping.items()))


def _hashed(content: str | bytes) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.blake2b(data, digest_size=12).hexdigest()
