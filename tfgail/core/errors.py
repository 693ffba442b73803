"""How tfgail tells its user about a problem: errors, notices, and checks on settings."""

import difflib
import logging
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

LOGGER = logging.getLogger("tfgail")
# A terminal obeys these: control characters but tab and newline, and overrides of direction.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out each character that a terminal would obey, since the text may be a stranger's."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Returns `printable` text that cannot pass for several lines of a listing."""
    return printable(text).replace("\n", "\\n")


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


LOGGER.addFilter(_make_printable)


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""

    def __str__(self) -> str:
        return printable(super().__str__())


def notice(message: str) -> None:
    """Reports something that was assumed or changed on the user's behalf."""
    LOGGER.warning("%s", message)


def check_integers(minimum: int, /, **settings: Any) -> None:
    """Refuses any setting that is not a whole number of at least `minimum`."""
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
            raise UserError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_numbers(minimum: float, maximum: float = math.inf, /, **settings: Any) -> None:
    """Refuses any setting that is not a finite number from `minimum` to `maximum`."""
    wanted = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    for name, value in settings.items():
        is_number = isinstance(value, numbers.Real) and math.isfinite(value)
        if not is_number or not minimum <= value <= maximum:
            raise UserError(f"{name} must be a number {wanted}, not {value!r}.")


def check_limits(**settings: Any) -> None:
    """Refuses any setting that is neither None, for no limit, nor a number above zero."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise UserError(f"{name} must be a number above 0, or None, not {value!r}.")


def nearest(name: str, known: Iterable[str], likeness: float = 0.5) -> str:
    """Returns a sentence that suggests what was meant, with a space before it; or nothing."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), spellings, 1, likeness)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def chosen(name: str, value: Any, choices: Iterable[str]) -> str:
    """Returns the choice that `value` spells, whatever its letter case and spaces."""
    for choice in choices:
        if choice.lower() == str(value).replace(" ", "").lower():
            return choice
    raise UserError(f"{name} must be one of {list(choices)}, not {value!r}.")
