"""The settings that `tfgail.train` gets by keyword, some of which gin cannot write down."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfgail.adapters import gin_internals
from tfgail.config.settings import GROUP_OF
from tfgail.core.errors import UserError, nearest

# These take "module:function" in place of the function itself.
_BY_IMPORT_NAME = ("env", "expert")


def split(flags: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Returns the gin lines of the flags that have one, and the other flags.

    Those bypass gin, which would copy them.
    """
    lines, objects = [], {}
    for name, value in plain(dict(flags)).items():
        if name not in GROUP_OF:
            raise UserError(f"tfgail.train has no setting {name!r}.{nearest(name, GROUP_OF)}")
        if is_literal(value):
            lines.append(f"tfgail.train.{name} = {value!r}")
        elif selector := gin_internals.selector_of(value):
            lines.append(f"tfgail.train.{name} = @{selector}")
        else:
            objects[name] = value
    return lines, objects


def plain(value: Any) -> Any:
    """Returns paths as text and NumPy scalars as Python's, also inside lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def is_literal(value: Any) -> bool:
    """Returns whether gin reads the value's `repr` back as the same value."""
    if type(value) in (list, tuple):
        return all(map(is_literal, value))
    if type(value) is dict:
        return is_literal(list(value.items()))
    return type(value) in (str, int, bool, type(None)) or (
        type(value) is float and bool(np.isfinite(value))
    )


def import_name(setting: str, value: Any) -> str | None:
    """Returns "module:function" if the setting takes that, and another process can import it."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is value
    return f"{module}:{name}" if setting in _BY_IMPORT_NAME and is_importable else None


def description(setting: str, value: Any) -> str:
    """Returns text that is the same for the same value in another process."""
    name = import_name(setting, value)
    return repr(name) if name else re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def binding(setting: str, value: Any) -> str:
    """Returns the gin line that repeats the setting, or that demands it if gin cannot."""
    if name := import_name(setting, value):
        return f"tfgail.train.{setting} = {name!r}"
    return f"tfgail.train.{setting} = %gin.REQUIRED  # It was given as a Python object."
