"""The folder of an export: which of its files are tfgail's, and how they are replaced."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfgail.core.errors import UserError
from tfgail.runtime import authorship, files

DESCRIPTION = "tfgail.json"
_OWN_FILES = (
    *(DESCRIPTION, "saved_model.pb", "fingerprint.pb", "policy_specs.pbtxt"),
    *("variables/variables.*", "assets.extra/example_observations.npz"),
)


def is_description(path: Path) -> bool:
    """Returns whether tfgail wrote the file to describe a model."""
    content = authorship.json_object(path)
    return "inputs" in content and "tfgail" in (content.get("versions") or ())


def target_folder(path: str | os.PathLike[str]) -> Path:
    """Returns the absolute path, and refuses one that is not new, empty or an earlier export."""
    folder = Path(path).expanduser().resolve()
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and not is_description(folder / DESCRIPTION):
        raise UserError(
            f"{folder} exists and is not a SavedModel that tfgail exported, so it is not replaced. "
            "Export to another folder."
        )
    return folder


@contextlib.contextmanager
def replacing_export(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that then replaces the export, with all that the user put in that."""
    with files.replacing_folder(folder) as draft:
        yield draft
        if not folder.is_dir():
            return
        own = {path for pattern in _OWN_FILES for path in folder.glob(pattern)}
        own |= {folder / x.relative_to(draft) for x in draft.rglob("*") if x.is_file()}

        def ignored(parent: Any, names: list[str]) -> list[str]:
            return [name for name in names if Path(parent, name) in own]

        shutil.copytree(folder, draft, symlinks=True, ignore=ignored, dirs_exist_ok=True)
