"""Packages that only some jobs need."""

import importlib
from typing import Any

from tfgail.core.errors import UserError


def missing(extra: str, purpose: str) -> UserError:
    return UserError(
        f"{purpose} needs tfgail's '{extra}' extra. Install tfgail again with that after "
        f'its folder or wheel, as in: pip install ".[{extra}]"'
    )


def need(module: str, extra: str, purpose: str) -> Any:
    """Imports `module`, or says which of tfgail's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(extra, purpose) from error
