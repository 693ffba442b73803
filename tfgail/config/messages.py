"""Turns gin's errors, and the mistakes that it passes over, into messages with cause and cure."""

import contextlib
import re
from collections.abc import Iterator

from tfgail.adapters import gin_internals
from tfgail.core.errors import UserError, nearest
from tfgail.core.factories import parameters_of


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Strips the call stack that gin appends to a `UserError`'s message."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).split("\n  In call to configurable")[0]) from None


@contextlib.contextmanager
def parsing_errors() -> Iterator[None]:
    """Explains whatever gin raises for a bad line."""
    try:
        yield
    except UserError:
        raise
    # Gin reports a bad line with whichever exception its parser met.
    except Exception as error:
        raise UserError(f"Cannot read the gin settings: {_explain(error)}") from error


def _explain(error: Exception) -> str:
    if found := re.search(
        r"Configurable '(\S+)' doesn't have a parameter named '(\w+)'", str(error)
    ):
        known = parameters_of(gin_internals.wrapped(found[1]))
        return f"{found[1]} has no setting {found[2]!r}.{nearest(found[2], known)}"
    if found := re.search(
        r"No configurable matching (?:reference )?'@?(?:\w+/)*([\w.]+)", str(error)
    ):
        names = gin_internals.registered_names()
        ours = [name for name in names if name.startswith("tfgail.")]
        advice = nearest(f"tfgail.{found[1].rpartition('.')[2]}", ours, 0.8)
        return f"nothing is named {found[1]!r}.{advice or nearest(found[1], names)}"
    return (
        f"{error}\nNames start with 'tfgail.' and text needs quotes: "
        "tfgail.train.env = 'Hopper-v4'."
    )


def check_scopes() -> None:
    """Refuses a binding whose scope no reference opens, which gin would silently ignore."""
    opened = gin_internals.referenced_scopes()
    for scope, name in gin_internals.bindings():
        for part in scope.split("/") if scope and name != "gin.macro" else ():
            if part not in opened:
                advice = nearest(part, opened) or " Leave the scope out."
                raise UserError(
                    f"No reference has the scope {part!r}, so {scope}/{name} would be "
                    f"ignored.{advice}"
                )
