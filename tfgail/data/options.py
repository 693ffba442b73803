"""The switches for every decision that is taken while demonstrations are read."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers, chosen

MAX_GIGABYTES = 2.0
# The arguments of `subset`, which choose among the episodes and steps that have been read.
CHOOSING = ("first", "best", "random", "every")
# A resumed run reads its demonstrations by the version that it started with.
READER_VERSION = 2
ROLES = (
    *("observations", "actions", "next_observations", "rewards", "terminals", "timeouts"),
    *("episode_ends", "episode_starts", "episode", "lengths", "mask", "step", "env"),
    *("not_done", "success", "failure", "timestamp", "split"),
)
AXES = ("time", "episode,time", "time,env", "env,time", "time,episode")
END_MARKS = (
    *("terminals", "terminal_runs", "timeouts", "episode_ends", "episode_starts", "episode"),
    *("episode_changes", "lengths", "step", "jumps", "none"),
)
IMAGE_LAYOUTS = ("hwc", "chw", "hw", "shwc", "schw", "bgr", "none")
_ONE_OF = {
    "axes": AXES,
    "last_step": ("action", "observation"),
    "action_type": ("discrete", "continuous"),
    "decimal": ("point", "comma"),
    "terminations": ("intended", "accidental"),
}
# For each role, the names, positions or patterns of its columns, perhaps joined by commas.
Choices = Mapping[str, str | int | Sequence[str | int]]


@dataclasses.dataclass(kw_only=True)
class ReadOptions:
    """The arguments that `load_demonstrations` documents. Each is also a flag and a gin setting."""

    columns: Choices | None = None
    split: str | None = None
    max_gigabytes: float = MAX_GIGABYTES
    demo_weights: str | Sequence[float] | None = None
    axes: str | None = None
    ends: str | int | Sequence[str] | None = None
    last_step: str | None = None
    action_type: str | None = None
    action_names: str | Sequence[str] | None = None
    images: Mapping[str, str] | None = None
    header: bool | None = None
    decimal: str | None = None
    recorded_time_limit: int | None = None
    terminations: str | None = None
    rate: float | None = None
    keep: str | Sequence[str] | None = None
    exclude: str | int | Sequence[str | int] | None = None
    reader_version: int = READER_VERSION

    def read_options(self) -> dict[str, Any]:
        """Returns these fields, and none of a subclass, as keyword arguments."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(ReadOptions)}


def normalized(options: ReadOptions) -> ReadOptions:
    """Returns the options in their canonical spelling, and refuses any that is invalid."""
    check_limits(max_gigabytes=options.max_gigabytes)
    if options.recorded_time_limit is not None:
        check_integers(0, recorded_time_limit=options.recorded_time_limit)
    if options.header not in (None, True, False):
        raise UserError(f"header must be True, False or None, not {options.header!r}.")
    for name, example in (("columns", {"actions": "u"}), ("images", {"obs": "chw"})):
        if not isinstance(value := getattr(options, name), Mapping | None):
            raise UserError(f"{name} must be a dict such as {example}, not {value!r}.")
    changes: dict[str, Any] = {
        name: chosen(name, getattr(options, name), choices)
        for name, choices in _ONE_OF.items()
        if getattr(options, name) is not None
    }
    changes["columns"] = {
        chosen("A column's role", role, ROLES): items_of(items)
        for role, items in (options.columns or {}).items()
    }
    changes["images"] = {
        name: chosen("An image's layout", layout, IMAGE_LAYOUTS)
        for name, layout in (options.images or {}).items()
    }
    if str(options.ends).strip().isdigit():
        changes["ends"] = int(str(options.ends))
        check_integers(1, ends=changes["ends"])
    elif options.ends is not None:
        what = "ends, if it is not a number of steps,"
        changes["ends"] = tuple(chosen(what, mark, END_MARKS) for mark in items_of(options.ends))
    if options.action_names is not None:
        changes["action_names"] = words = items_of(options.action_names)
        if len(set(words)) < len(words):
            raise UserError(f"action_names must not repeat a word, as {list(words)} does.")
    if options.reader_version not in (1, READER_VERSION):
        raise UserError(f"reader_version must be 1 or 2, not {options.reader_version!r}.")
    if options.rate is not None:
        check_numbers(1e-6, rate=options.rate)
    if options.keep is not None:
        changes["keep"] = tuple(name.lower() for name in items_of(options.keep))
    if options.exclude is not None:
        changes["exclude"] = _indices(options.exclude)
    return dataclasses.replace(options, **changes)


def _indices(items: Any) -> tuple[int, ...]:
    """Returns the sorted numbers that a list such as "3,17,20-24" stands for."""
    indices: set[int] = set()
    for item in items_of(items):
        match = re.fullmatch(r"([0-9]{1,7})(?:\s*-\s*([0-9]{1,7}))?", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise UserError(
                "--exclude takes the numbers of episodes, counted from 0, and rising ranges of "
                f"them, as in 3,17,20-24. It cannot take {item!r}."
            )
        indices.update(span)
    return tuple(sorted(indices))


def items_of(items: Any) -> tuple[str, ...]:
    """Returns a list's items, or the parts of a text that are separated by commas."""
    listed = items if isinstance(items, list | tuple | range) else str(items).split(",")
    return tuple(str(item).strip() for item in listed)
