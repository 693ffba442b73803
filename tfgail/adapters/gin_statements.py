"""Reads what a gin text would do, without doing any of it."""

import dataclasses
from typing import Any, NamedTuple

import gin
from gin import config_parser

from tfgail.adapters import gin_registry


@dataclasses.dataclass(frozen=True)
class Reference:
    """An `@name`, or a `%name` macro. `name` is without its scopes."""

    name: str
    text: str

    def __repr__(self) -> str:
        return self.text


class Binding(NamedTuple):
    """One `scope/selector.argument = value`. A macro's name is its `scope`, and the rest is empty.

    Attributes:
        references: Each `@name` in the value.
    """

    scope: str
    selector: str
    argument: str
    value: Any
    references: list[Reference]

    def __str__(self) -> str:
        name = f"{self.selector}.{self.argument}" if self.selector else ""
        return f"{'/'.join(filter(None, (self.scope, name)))} = {self.value!r}"


class Statements(NamedTuple):
    imports: list[str]
    includes: list[str]
    bindings: list[Binding]


class Registered(NamedTuple):
    """A configurable's full name, and the function or class behind it."""

    name: str
    wrapped: Any


class _Recorder(config_parser.ParserDelegate):
    def __init__(self) -> None:
        self.references: list[Reference] = []

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        text = f"@{scoped_configurable_name}{'()' * evaluate}"
        self.references.append(Reference(scoped_configurable_name.rpartition("/")[2], text))
        return self.references[-1]

    def macro(self, macro_name: str) -> Reference:
        return Reference(macro_name, f"%{macro_name}")


def parse(text: str) -> Statements:
    """Returns the statements of the text. Nothing is imported, included or bound."""
    found, recorder = Statements([], [], []), _Recorder()
    for each in config_parser.ConfigParser(text, recorder):
        references, recorder.references = recorder.references, []
        if isinstance(each, config_parser.ImportStatement):
            found.imports.append(each.module)
        elif isinstance(each, config_parser.IncludeStatement):
            found.includes.append(each.filename)
        elif isinstance(each, config_parser.BlockDeclaration):
            # The parser reads a whole block before it gives the block's first statement.
            found.bindings.append(Binding(each.scope, each.selector, "*", references, references))
        elif each.arg_name:
            found.bindings.append(
                Binding(each.scope, each.selector, each.arg_name, each.value, references)
            )
        else:
            name = "/".join(filter(None, (each.scope, each.selector)))
            found.bindings.append(Binding(name, "", "", each.value, references))
    return found


def registered(selector: str) -> Registered | None:
    """Returns the one configurable that a full or partial name stands for, if it is known yet."""
    registry = gin.config._REGISTRY
    names = gin_registry.known_selectors(selector)
    return Registered(names[0], registry[names[0]].wrapped) if len(names) == 1 else None
