"""Describes the interface of whichever tfgail is installed, as plain data."""

import argparse
import contextlib
import inspect
from unittest import mock

import gin

import tfgail
import tfgail.config
from tfgail.cli.main import main


def parameters(function):
    """Returns [name, kind] for each parameter, followed by its default if it has one."""
    function = function.__init__ if isinstance(function, type) else function
    return [
        [each.name, each.kind.name]
        + (
            []
            if each.default is each.empty
            else [getattr(each.default, "__name__", repr(each.default))]
        )
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _is_ours(value):
    return value.__module__.split(".")[0] == "tfgail"


def _members(cls):
    """Returns the parameters of each public method, and None for each property or field."""
    ours = [base for base in cls.__mro__ if _is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {
        name: parameters(member) if inspect.isfunction(member := getattr(cls, name, None)) else None
        for name in sorted(names)
        if not name.startswith("_") or name in ("__call__", "__len__")
    }


def python_name(name):
    value = getattr(tfgail, name)
    if not isinstance(value, type):
        return {"parameters": parameters(value)}
    return {
        "parameters": parameters(value),
        "bases": [
            base.__name__
            for base in value.__mro__
            if not _is_ours(base) or base.__name__ in tfgail.__all__
        ],
        "members": _members(value),
    }


def gin_name(name):
    return parameters(gin.get_configurable(name))


def commands():
    """Returns each command's arguments, by flag or by position."""
    with (
        mock.patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        ) as parse,
        mock.patch("signal.signal"),
        contextlib.suppress(SystemExit),
    ):
        main([])
    return dict(_commands(parse.call_args.args[0], "tfgail"))


def _commands(parser, name):
    arguments, positions = {}, iter(range(len(parser._actions)))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, child in action.choices.items():
                yield from _commands(child, f"{name} {word}")
            continue
        for flag in action.option_strings or [f"positional {next(positions)}"]:
            arguments[flag] = {
                "required": action.required,
                "takes_value": action.nargs != 0,
                "default": repr(action.default),
                "choices": action.choices and list(action.choices),
            }
    yield name, arguments
