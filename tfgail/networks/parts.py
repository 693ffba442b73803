"""A part of a network, described by a registered name and options that JSON can hold."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfgail.adapters import gin_registry
from tfgail.core.errors import UserError

# The classes or functions that make one sort of part, by the name that a description stores.
Registry = Mapping[str, Callable[..., Any]]


@dataclasses.dataclass(frozen=True, init=False)
class Part:
    """Describes a head, an encoder, a backbone or a projection, as in `Part("mlp", layers=[64])`.

    Attributes:
        name: A registered name or, for a user's code, its "module:name".
        options: Its keyword arguments, which may be parts themselves.
        given: The object that the user gave for it, if any. It is not stored, and reading a
            description imports nothing, so a user's own part has to be given again.
    """

    name: str
    options: dict[str, Any]
    given: Any = dataclasses.field(compare=False, repr=False)

    def __init__(self, name: str, given: Any = None, /, **options: Any) -> None:
        self.__dict__.update(name=name, given=given, options=_plain(options))

    @classmethod
    def of(cls, given: Any, registry: Registry | None = None) -> "Part":
        """Describes a user's class, function or object, with the arguments that are bound to it."""
        if isinstance(given, Part):
            return given
        inner, bound = given, dict[str, Any]()
        while isinstance(inner, functools.partial):
            bound = inner.keywords | bound
            inner = inner.func
        if inspect.isclass(inner) or inspect.isfunction(inner):
            bound = gin_registry.bound_arguments(inner) | bound
        known = {_import_name(factory): name for name, factory in (registry or {}).items()}
        name = _import_name(inner)
        options = {key: value for key, value in bound.items() if _is_plain(_plain(value))}
        return cls(known.get(name, name), given, **options)

    @property
    def is_own(self) -> bool:
        """Whether it is the user's code."""
        return ":" in self.name

    def factory(self, registry: Registry | None = None) -> Any:
        """Returns what the user gave, or else the registered factory with the options bound."""
        if self.given is not None:
            return self.given
        if self.is_own:
            raise UserError(
                f"The policy is built with {self.name}, which is not part of tfgail. Bind it in "
                "gin, as the run that trained the policy did."
            )
        if self.name not in (registry or {}):
            raise UserError(f"The policy has a part named {self.name!r}. Upgrade tfgail to use it.")
        return functools.partial((registry or {})[self.name], **self.options)

    def to_json(self) -> dict[str, Any]:
        options = {k: x.to_json() if isinstance(x, Part) else x for k, x in self.options.items()}
        return {"part": self.name, "options": options}

    @classmethod
    def from_json(cls, stored: Any) -> Any:
        """Returns the part that `to_json` gave, and any other value as it is."""
        if not (isinstance(stored, Mapping) and stored.keys() == {"part", "options"}):
            return stored
        return cls(stored["part"], **{k: cls.from_json(x) for k, x in stored["options"].items()})


def _import_name(thing: Any) -> str:
    named = thing if hasattr(thing, "__name__") else type(thing)
    return f"{named.__module__}:{named.__name__}"


def _plain(value: Any) -> Any:
    """Returns the value as JSON would give it back."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(part) for key, part in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, Part | str | int | float | None)
