import ast
import inspect
import re

import pytest

import tfgail
from tests.helpers import ROOT
from tfgail.core.factories import parameters_of

ROWS = [
    {"core"},
    {"ops", "runtime", "adapters"},
    {"storage"},
    {"networks", "data", "envs"},
    {"policies", "reports"},
    {"export"},
    {"agents"},
    {"feeds"},
    {"evaluation"},
    {"distributed"},
    {"__init__"},
    {"config"},
    {"training"},
    {"assembly"},
    {"api"},
    {"cli"},
]
ROW_OF = {part: index for index, row in enumerate(ROWS) for part in row}


def imports():
    """Yields (part of the package, dotted name that it imports), for every import statement."""
    for path in (ROOT / "tfgail").rglob("*.py"):
        part = path.relative_to(ROOT / "tfgail").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"relative import in {path}"
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)


def test_a_part_imports_only_from_rows_above_its_own():
    edges = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("tfgail.")}
    assert ("agents", "ops") in edges
    upward = {(a, b) for a, b in edges if a != b and ROW_OF.get(b, ROW_OF["__init__"]) >= ROW_OF[a]}
    assert upward == set()


def test_only_config_and_its_adapter_import_gin():
    assert {part for part, name in imports() if name.split(".")[0] == "gin"} == {
        "config",
        "adapters",
    }


def test_every_public_name_loads_and_is_documented():
    manual = (ROOT / "docs" / "python.md").read_text()
    for name in tfgail.__all__:
        assert getattr(tfgail, name).__name__ == name
        assert f"`{name}" in manual


@pytest.mark.parametrize("name", [name for name in tfgail.__all__ if name != "UserError"])
def test_every_argument_has_its_own_entry_in_help(name):
    public = getattr(tfgail, name)
    described = re.findall(r"^    \**(\w+): \S", inspect.getdoc(public), re.MULTILINE)
    assert parameters_of(public).keys() <= set(described)
