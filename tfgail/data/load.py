"""Opens a file of demonstrations, recognised by its content."""

import os
from pathlib import Path
from typing import IO

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode
from tfgail.core.errors import UserError
from tfgail.data import episode_list, flat, imitation_npz, pickles

_EXPECTED = (
    "tfgail reads an .npz with the arrays 'observations' and 'actions', "
    "and the pickles of CS 285, ilpyt and imitation"
)


def load_demonstrations(path: str | os.PathLike[str]) -> Demonstrations:
    """Reads demonstrations from a file, or from a folder that holds one. No code in it is run.

    Raises:
        UserError: The file is missing, damaged or in no known format.
    """
    location = Path(path).expanduser()
    try:
        with _file_at(location).open("rb") as file:
            return Demonstrations(_read(file))
    except UserError as error:
        cause = str(error)
    except OSError as error:
        cause = error.strerror or str(error)
    # A damaged archive or pickle can make its decoder raise almost anything.
    except Exception as error:
        cause = f"it is damaged or cut short ({type(error).__name__}: {error})"
    raise UserError(f"Cannot read demonstrations from {location}: {cause}.")


def _file_at(path: Path) -> Path:
    if not path.is_dir():
        return path
    files = sorted(p for p in path.iterdir() if p.suffix.lower() in (".npz", ".pkl", ".pickle"))
    if len(files) != 1:
        found = ", ".join(file.name for file in files[:10]) or "no .npz or pickle"
        raise UserError(f"it is a folder that holds {found}; name one file")
    return files[0]


def _read(file: IO[bytes]) -> list[Episode]:
    start = file.read(64)
    file.seek(0)
    if start.startswith(b"PK"):
        with np.load(file, allow_pickle=False) as arrays:
            try:
                reader = imitation_npz if imitation_npz.recognises(arrays) else flat
                return reader.read(arrays)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise UserError(
                    "it holds arrays of Python objects; save plain arrays, one row for each step"
                ) from None
    if start.startswith(b"\x80"):
        content = pickles.load(file)
        if isinstance(content, list | tuple):
            return episode_list.read(content)
        if isinstance(content, pickles.Record):  # ilpyt keeps flat columns in one object
            return flat.read(content.fields)
        if isinstance(content, dict):
            return flat.read(content)
        raise UserError(f"it is a pickle of neither episodes nor named arrays; {_EXPECTED}")
    if start.startswith(b"version https://git-lfs"):
        raise UserError("it is a Git LFS pointer; fetch the data with 'git lfs pull'")
    raise UserError(f"its format is unknown; {_EXPECTED}" if start else "it is empty")
