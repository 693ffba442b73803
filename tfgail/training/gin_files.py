"""Finds gin files, and the forms that the presets had in the release that started a run."""

from pathlib import Path
from typing import NamedTuple

from tfgail.core.errors import UserError, nearest
from tfgail.training.run_folder import FIRST_RELEASE, SECOND_RELEASE

# The presets are inside the package once it is installed, and beside it in a checkout.
FOLDER = next(
    folder.resolve()
    for folder in (parent / "gin_configs" for parent in Path(__file__).parents[1:3])
    if folder.is_dir()
)
# Each has a folder with the presets that the next release changed, and the defaults that it did.
_RELEASES = (FIRST_RELEASE, SECOND_RELEASE)
_DEFAULTS = "defaults.gin"


class GinFiles(NamedTuple):
    """The gin files of a run.

    Attributes:
        given: The files that the user named, in order.
        release: The earlier release whose presets and defaults apply, or None.
    """

    given: list[Path]
    release: str | None = None

    @property
    def defaults(self) -> list[Path]:
        """The files that bring back the release's defaults, which apply before the others."""
        paths = (folder / _DEFAULTS for folder in reversed(self._released))
        return [path for path in paths if path.exists()]

    @property
    def paths(self) -> list[Path]:
        """The given files, with each preset in the form that the release gave it."""
        return [self._as_released(path) for path in self.given]

    @property
    def users(self) -> list[Path]:
        """The given files that are not presets."""
        return [path for path in self.given if FOLDER not in path.resolve().parents]

    def included(self, name: str) -> Path | None:
        """Returns the file that an `include` names: one beside the user's own, or a preset."""
        folders = [Path(), *(path.parent for path in self.users)] if self.users else []
        paths = (folder / name for folder in (*folders, FOLDER))
        return next((self._as_released(path) for path in paths if path.is_file()), None)

    @property
    def _released(self) -> list[Path]:
        names = _RELEASES[_RELEASES.index(self.release) :] if self.release in _RELEASES else ()
        return [FOLDER / "released" / name for name in names]

    def _as_released(self, path: Path) -> Path:
        if path.resolve().parent != FOLDER:
            return path
        return next(filter(Path.exists, (folder / path.name for folder in self._released)), path)


def find(name: str) -> Path:
    """Returns the file that a path or a preset's name stands for."""
    given = Path(name).expanduser()
    bare = name.removeprefix("gin_configs/")
    for path in (given, FOLDER / bare, FOLDER / f"{bare}.gin"):
        if path.is_file():
            return path
    presets = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.gin"))
    presets = [name for name in presets if not name.startswith("released/")]
    raise UserError(
        f"There is no gin file {name!r}.{nearest(bare, presets)} Give a path, or one of the "
        f"presets: {', '.join(presets)}."
    )
