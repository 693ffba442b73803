"""Flags that several commands share."""

import argparse
import dataclasses
from typing import Any

from tfgail.core.errors import UserError
from tfgail.data.options import AXES, END_MARKS, IMAGE_LAYOUTS, ReadOptions

_TEXT_FLAGS = (
    ("split", "NAME", "the split of an RLDS data set, a robomimic file or a folder"),
    ("demo_weights", "W,W", "with several sources, each one's share of the samples"),
    ("axes", "AXES", f"what the leading axes mean: {' or '.join(AXES)}"),
    ("ends", "MARKS", f"a number of steps, or what ends an episode: {', '.join(END_MARKS)}"),
    ("last_step", "WHAT", "what an RLDS episode's last step holds: action or observation"),
    ("terminations", "WHAT", "whether the expert's are intended or accidental"),
    ("action_type", "TYPE", "discrete or continuous, where no environment says"),
    ("action_names", "WORDS", "the word for each action, in the order of their indices"),
    ("decimal", "MARK", "a text table's decimal mark: point or comma"),
    ("keep", "WHAT", "what cleaning must leave alone: all, or the names of its steps"),
    ("exclude", "EPISODES", "episodes to leave out, counted from 0, such as 3,17,20-24"),
)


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
    """Adds a flag for each of `ReadOptions`, and those that choose episodes."""
    group = parser.add_argument_group(
        "reading demonstrations", "Whatever is not given is decided from the data, and printed."
    )
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAMES",
        help="for unusual names, such as observations=x,v or actions=2; may be repeated",
    )
    group.add_argument(
        "--image",
        action="append",
        default=[],
        metavar="NAME=LAYOUT",
        help=f"an observation's layout: {', '.join(IMAGE_LAYOUTS)}; may be repeated",
    )
    for name, metavar, text in _TEXT_FLAGS:
        group.add_argument(f"--{name}", metavar=metavar, help=text)
    group.add_argument(
        "--header",
        type=str.lower,
        choices=("yes", "no"),
        help="whether a text table's first row names its columns",
    )
    group.add_argument(
        "--recorded_time_limit",
        type=whole_number,
        metavar="N",
        help="the length at which a terminal flag means a time limit; 0 if it never does",
    )
    group.add_argument(
        "--max_gigabytes",
        type=float,
        metavar="GB",
        help="how much more than their size on disk they may unpack to (default: 2)",
    )
    group.add_argument("--rate", type=float, metavar="HZ", help="resample to HZ steps a second")
    for name, which in (("first", "the first"), ("best", "the best"), ("random", "a random")):
        group.add_argument(f"--{name}", type=whole_number, metavar="N", help=f"{which} N episodes")
    group.add_argument("--every", type=whole_number, metavar="K", help="every K-th step")


def given(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    """Returns those of the named flags that the user gave."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def reading(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments of `load_demonstrations` that were given."""
    found = given(options, tuple(field.name for field in dataclasses.fields(ReadOptions)))
    if "header" in found:
        found["header"] = found["header"] == "yes"
    if options.column:
        found["columns"] = _pairs(options.column, "--column takes ROLE=NAMES, such as actions=u")
    if options.image:
        found["images"] = _pairs(options.image, "--image takes NAME=LAYOUT, such as front=chw")
    return found


def _pairs(texts: list[str], usage: str) -> dict[str, str]:
    """Parses KEY=VALUE texts. The values of a repeated key are joined by commas."""
    pairs: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise UserError(f"{usage}, not {text!r}.")
        pairs[key] = f"{pairs[key]},{value}" if key in pairs else value
    return pairs
