"""Calls into a simulator, which may raise or hang."""

import traceback
from collections.abc import Callable
from typing import Any

from tfgail.core.errors import UserError
from tfgail.runtime.watchdog import waiting_for

_ENVIRONMENT = waiting_for("The environment")


def guarded(call: Callable[..., Any], *arguments: Any) -> Any:
    """Calls into a simulator under the watchdog, and turns its exceptions into a `UserError`."""
    try:
        with _ENVIRONMENT:
            return call(*arguments)
    except UserError:
        raise
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"The environment raised {type(error).__name__}: {error} ({where.filename}, line "
            f"{where.lineno}). Once that is fixed, the same command resumes."
        ) from error
