"""Writes the runner beside an ONNX model, and gives it the description that it needs."""

import hashlib
from pathlib import Path
from typing import Any

from tf_agents.utils.nest_utils import flatten_with_tuple_paths

from tfgail.export import runner
from tfgail.export import signature_names as naming
from tfgail.export.exported_py_policy import exported_specs
from tfgail.export.served import ServedPolicy
from tfgail.runtime import authorship, files

NAME = "tfgail_runner.py"


def keys_of(policy: ServedPolicy) -> dict[str, dict[str, list[Any]]]:
    """Returns the keys that lead to each named array, which early descriptions lack."""
    observation, action, state = exported_specs(policy.path)
    named = {
        "observation_keys": (policy.input_names(observation), observation),
        "action_keys": (policy.output_names(action), action),
        "state_keys": (naming.state_names(state), state),
    }
    keys = {
        entry: {
            name: list(path)
            for name, (path, _) in zip(names, flatten_with_tuple_paths(nest), strict=True)
        }
        for entry, (names, nest) in named.items()
    }
    if name := (policy.description.get("alarm") or {}).get("state"):
        keys["state_keys"][name] = ["alarm"]
    return keys


def check_replaceable(folder: Path) -> None:
    """Refuses a runner that tfgail did not write, or that has been edited since."""
    authorship.check_replaceable(folder / NAME, _is_unedited, "export to another folder")


def write(folder: Path) -> None:
    source = Path(runner.__file__).read_text(encoding="utf-8")
    files.write_text(folder / NAME, _header(source) + source)


def _is_unedited(path: Path) -> bool:
    first, _, source = path.read_text(encoding="utf-8", errors="replace").partition("\n")
    return f"{first}\n" == _header(source)


def _header(source: str) -> str:
    return (
        f"# Written by tfgail export. Digest: {hashlib.sha256(source.encode()).hexdigest()[:16]}\n"
    )
