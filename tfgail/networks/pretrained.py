"""Finds the files of pretrained models, at the revisions that a run has recorded."""

import contextlib
import contextvars
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from tfgail.core.errors import UserError

FOLDER_PREFIX = "sha256:"
_REVISIONS = contextvars.ContextVar[dict[str, str] | None]("revisions", default=None)


@contextlib.contextmanager
def pinned(revisions: dict[str, str]) -> Iterator[None]:
    """Fixes the models that load within the block to `revisions`, and adds those that it lacks.

    Args:
        revisions: Each model's commit by its name, or for a folder the hash of its files.
    """
    token = _REVISIONS.set(revisions)
    try:
        yield
    finally:
        _REVISIONS.reset(token)


def model_files(
    hub: ModuleType, name: str, files: Sequence[str], optional: str | None = None
) -> Path:
    """Returns the folder that holds the files, all of one revision.

    Args:
        hub: The module `huggingface_hub`.
        name: A folder, or a Hugging Face model with an optional `@revision`.
        files: The paths of the files within the model.
        optional: The path of a further file, which the model may lack.

    Raises:
        UserError: The recorded revision is no longer to be had.
    """
    revisions = _REVISIONS.get()
    revisions = {} if revisions is None else revisions
    recorded, folder = revisions.get(name), Path(name).expanduser()
    if folder.is_dir():
        found = _hash_of([folder / file for file in files])
        if recorded not in (None, found):
            raise UserError(
                f"The files in {name!r} are not those that the run was trained with. Put those "
                "back, or start a new run."
            )
        revisions[name] = found
        return folder
    model, _, named = name.partition("@")
    revision = recorded or named or None
    for file in files:
        try:
            path = Path(hub.hf_hub_download(model, file, revision=revision))
        # The library has exceptions of its own.
        except Exception as error:
            if recorded is None:
                raise
            raise UserError(
                f"Cannot load {name!r} at the revision {recorded!r} that the run was trained with "
                f"({type(error).__name__}). Connect to the hub, or restore that model's files."
            ) from error
        # The cache keeps each revision's files in a folder that is named after its commit.
        folder = path.parents[file.count("/")]
        revision = folder.name
    if optional:
        with contextlib.suppress(hub.errors.EntryNotFoundError):
            hub.hf_hub_download(model, optional, revision=revision)
    revisions[name] = folder.name
    return folder


def _hash_of(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return FOLDER_PREFIX + digest.hexdigest()
