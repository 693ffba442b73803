"""Tells what this user's own runs recorded from what somebody else's did, as Jupyter does.

A run signs the text that names code with a key that only its user can read. The signature travels
with the text, so it holds wherever the folder is moved, and fails once the text is changed.
"""

import contextlib
import contextvars
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfgail.core.errors import UserError

_IS_GRANTED = contextvars.ContextVar("is_granted", default=False)


@contextlib.contextmanager
def granted(trust: bool) -> Iterator[None]:
    """If `trust` is true, the block runs whatever a received folder names."""
    if not isinstance(trust, bool):
        raise UserError(f"trust must be True or False, not {trust!r}.")
    token = _IS_GRANTED.set(trust or _IS_GRANTED.get())
    try:
        yield
    finally:
        _IS_GRANTED.reset(token)


def is_granted() -> bool:
    return _IS_GRANTED.get()


def signature(text: str) -> str:
    """Returns this user's signature, which is empty if their home folder cannot hold a key."""
    with contextlib.suppress(OSError, RuntimeError):
        if not _key_path().exists():
            _create_key(_key_path())
    return _digest(text)


def is_trusted(text: str, found: object) -> bool:
    """Returns whether trust is granted, or `found` is this user's signature of the text."""
    return is_granted() or (bool(found) and found == _digest(text))


def refusal(source: Path, code: Sequence[str]) -> UserError:
    """Returns the error that shows what a received file would run."""
    lines = "".join(f"\n  {' '.join(line.splitlines())}" for line in dict.fromkeys(code))
    return UserError(
        f"{source} names code, and is not signed as one of your own runs. It would import or call:"
        f"{lines}\nIf you trust where it came from, add --trust, or trust=True in Python."
    )


def _digest(text: str) -> str:
    try:
        key = _key_path().read_bytes()
    except (OSError, RuntimeError):
        return ""
    return hmac.new(key, text.encode(errors="replace"), "sha256").hexdigest() if key else ""


def _key_path() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data, "tfgail", "signing_key")


def _create_key(path: Path) -> None:
    """Links a complete file into place, so that runs that start together all get one key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(secrets.token_bytes(32))
        draft.flush()
        os.link(draft.name, path)
