"""A program that was written against a release keeps working."""

import json

import pinned_interface
import pytest

import tfgail
from tests.helpers import ROOT


@pytest.fixture
def released(release):
    return json.loads((release / "interface.json").read_text())


def breaks(then, now):
    """Returns the names of the parameters through which a call that worked would now differ."""
    found, known = [], {name: (place, *rest) for place, (name, *rest) in enumerate(now)}
    for place, (name, kind, *default) in enumerate(then):
        new_place, new_kind, *new_default = known.pop(name, (None, None))
        if kind.startswith("VAR_"):
            kept = any(each[1] == kind for each in now)
        elif kind == "KEYWORD_ONLY":
            kept = new_kind in (kind, "POSITIONAL_OR_KEYWORD")
        else:
            kept = (new_place, new_kind) == (place, kind)
        if not kept or default not in ([], new_default):
            found.append(name)
    required = (n for n, (_, kind, *default) in known.items() if not default and "VAR_" not in kind)
    return [*found, *required]


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (lambda a, b=1, new=0, c=2, **more: None, []),
        (lambda b, a=1, *, c=2: None, ["a", "b"]),
        (lambda a, *, b=1, c=2: None, ["b"]),
        (lambda a, b=1, *, c=3: None, ["c"]),
        (lambda a, b=1, *, d: None, ["c", "d"]),
    ],
)
def test_the_comparison_finds_each_kind_of_break(now, broken):
    then = pinned_interface.parameters(lambda a, b=1, *, c=2: None)
    assert breaks(then, pinned_interface.parameters(now)) == broken


def test_python_names_keep_their_arguments_bases_and_members(released):
    broken = []
    for name, then in released["python"].items():
        now, value = pinned_interface.python_name(name), getattr(tfgail, name)
        assert name in tfgail.__all__
        broken += [f"{name}({x})" for x in breaks(then["parameters"], now["parameters"])]
        broken += [f"{name} is no {x}" for x in then.get("bases", ()) if x not in now["bases"]]
        for member, parameters in then.get("members", {}).items():
            if member not in now["members"] and not hasattr(value, member):
                broken.append(f"{name}.{member}")
            elif parameters is not None:
                found = pinned_interface.parameters(getattr(value, member))
                broken += [f"{name}.{member}({x})" for x in breaks(parameters, found)]
    assert not broken


def test_gin_names_keep_their_parameters(released):
    broken = [
        f"{name}.{parameter}"
        for name, then in released["gin"].items()
        for parameter in breaks(then, pinned_interface.gin_name(name))
    ]
    assert not broken


def test_commands_keep_their_flags(released):
    commands = pinned_interface.commands()
    for command, flags in released["commands"].items():
        for flag, then in flags.items():
            now = commands[command][flag]
            assert now["takes_value"] == then["takes_value"], (command, flag)
            assert then["required"] or now["default"] == then["default"], (command, flag)
            assert not now["choices"] or set(then["choices"]) <= set(now["choices"])
        required = {flag for flag, now in commands[command].items() if now["required"]}
        assert required <= {flag for flag, then in flags.items() if then["required"]}, command


def test_presets_keep_their_names(released):
    assert [x for x in released["presets"] if not (ROOT / "gin_configs" / x).is_file()] == []
