"""Finds gin files, and tells the presets from the user's own."""

from collections.abc import Sequence
from pathlib import Path

from tfgail.core.errors import UserError, nearest

# The presets are inside the package once it is installed, and beside it in a checkout.
FOLDER = next(
    folder.resolve()
    for folder in (parent / "gin_configs" for parent in Path(__file__).parents[1:3])
    if folder.is_dir()
)


def is_preset(path: Path) -> bool:
    return FOLDER in path.resolve().parents


def find(name: str) -> Path:
    """Returns the file that a path or a preset's name stands for."""
    given = Path(name).expanduser()
    bare = name.removeprefix("gin_configs/")
    for path in (given, FOLDER / bare, FOLDER / f"{bare}.gin"):
        if path.is_file():
            return path
    presets = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.gin"))
    raise UserError(
        f"There is no gin file {name!r}.{nearest(bare, presets)} Give a path, or one of the "
        f"presets: {', '.join(presets)}."
    )


def find_included(users: Sequence[Path], name: str) -> Path | None:
    """Returns the file that an `include` names: one beside the user's own files, or a preset."""
    folders = [Path(), *(path.parent for path in users)] if users else []
    return next(filter(Path.is_file, (folder / name for folder in (*folders, FOLDER))), None)
