"""Flags that several commands share."""

import argparse
from typing import Any

from tfgail.core.errors import UserError

READING = ("split", "max_gigabytes")
CHOOSING = ("first", "best", "random", "every")


def whole_number(text: str) -> int:
    """Reads 300000, 300_000 and 3e5."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(text) if text.isdigit() else int(float(text))


def add_command(commands: Any, name: str, function: Any, summary: str, more: str = "") -> Any:
    description = f"{summary[0].upper()}{summary[1:]}. {more}"
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(command=function)
    return parser


def add_demonstration_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading demonstrations")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAMES",
        help="for unusual names, such as observations=x,v or actions=2; may be repeated",
    )
    group.add_argument("--split", help="of an RLDS data set or a robomimic file")
    group.add_argument(
        "--max_gigabytes",
        type=float,
        metavar="GB",
        help="how much more than their size on disk they may unpack to (default: 2)",
    )
    for name, which in (("first", "the first"), ("best", "the best"), ("random", "a random")):
        group.add_argument(f"--{name}", type=whole_number, metavar="N", help=f"{which} N episodes")
    group.add_argument("--every", type=whole_number, metavar="K", help="every K-th step")


def given(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def reading(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `load_demonstrations` that were given."""
    columns: dict[str, str] = {}
    for choice in options.column:
        role, _, names = (part.strip() for part in choice.partition("="))
        if not names:
            raise UserError(f"--column takes ROLE=NAMES, such as actions=u, not {choice!r}.")
        columns[role] = f"{columns[role]},{names}" if role in columns else names
    return given(options, READING) | ({"columns": columns} if columns else {})
