"""Decides what the leading axes of a table mean, and takes it apart into sequences in time."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tree

from tfgail.core.episode import each, leaves
from tfgail.core.errors import UserError
from tfgail.core.frames import Frames, has_image_shape
from tfgail.data.interpret import evidence, padding
from tfgail.data.interpret.roles import Arrays
from tfgail.data.names import ANNOTATIONS, OPTIONAL_ROLES, canonical
from tfgail.data.request import Request
from tfgail.data.table import Scope, Table, is_ragged

# Arrays whose first axis is time, what is known of their episodes, and their place in the table.
Sequence = tuple[Arrays, Scope, str]
_PER_STEP_SCALARS = (
    "rewards",
    "terminals",
    "timeouts",
    "episode_starts",
    "episode_ends",
    "episode",
)
_FLAGS = ("terminals", "timeouts")


def sequences(arrays: Arrays, table: Table, request: Request) -> Iterator[Sequence]:
    """Yields the table itself if its first axis is time, and otherwise each episode or env."""
    if any(is_ragged(x) for role in ("observations", "actions") for x in leaves(arrays.get(role))):
        yield from _ragged_rows(arrays, request)
        return
    axes = table.axes or request.options.axes or _inferred(arrays, table, request)
    if axes == "time":
        yield arrays, table.scope, ""
        return
    shapes = [np.shape(x)[:2] for x in leaves(arrays["observations"])]
    if len(set(shapes)) > 1 or len(shapes[0]) < 2:
        raise UserError(f"its observations start with the axes {shapes}, which are not [{axes}]")
    axis = int(axes.startswith("time"))
    count = shapes[0][axis]
    request.spend(1000 * count, f"{count:,} episodes")
    rows = [_row(arrays, axis, index, count) for index in range(count)]
    scope = Scope.STEPS if "env" in axes else Scope.FILE
    is_listed = table.listed and not axis and not any(map(_ends_midway, rows))
    if table.scope is Scope.EPISODE or is_listed:
        scope = Scope.EPISODE
    rows, was_padded = padding.trimmed(rows, request)
    if not table.axes or was_padded:
        request.note("Axes", f"[{axes.replace(',', ', ')}] (--axes)")
    if scope is Scope.FILE and not was_padded and not request.options.axes:
        scope = Scope.STEPS if any(map(_ends_midway, rows)) else Scope.EPISODE
    scope = Scope.EPISODE if was_padded else scope
    word = "episode" if scope is Scope.EPISODE else "environment"
    for index, row in enumerate(rows):
        yield row, scope, f"{word} {index}"


def _ends_midway(row: Arrays) -> bool:
    """Returns whether a flag turns off again or a state jumps, as in a row of several episodes."""
    linked = evidence.links(row["observations"], row.get("next_observations", ()))
    if linked is not None and 0.5 < linked.mean() < 1 and not _is_padded(row):
        return True
    marks = [np.ravel(row[role]) for role in _FLAGS if role in row]
    starts = np.ravel(row.get("episode_starts", ()))
    return any((x[:-1] > x[1:]).any() for x in marks) or bool(starts[1:].any())


def _is_padded(row: Arrays) -> bool:
    blank = evidence.blank_rows(row["observations"], 1)
    return blank is not None and bool(blank[-1])


def _ragged_rows(arrays: Arrays, request: Request) -> Iterator[Sequence]:
    """Rows of different lengths are episodes, if the observations and actions both have them."""
    first = leaves(arrays["observations"])[0]
    for role in ("observations", "actions"):
        for leaf in leaves(arrays.get(role, ())):
            if (not is_ragged(leaf) and leaf.ndim < 2) or len(leaf) != len(first):
                raise UserError("its observations or actions differ in shape from step to step")
    request.note("Axes", "one row for each episode")
    for index in range(len(first)):
        yield _row(arrays, 0, index, len(first)), Scope.EPISODE, f"episode {index}"


def _row(arrays: Arrays, axis: int, index: int, count: int) -> Arrays:
    """Takes one episode or environment. An array with one value for each gives that value."""

    def taken(role: str, leaf: Any) -> Any:
        along = axis if leaf.ndim > 1 else 0
        if not leaf.ndim or leaf.shape[along] != count:
            if role in (*OPTIONAL_ROLES, *ANNOTATIONS) or not leaf.ndim:
                return leaf
            raise UserError(
                f"its {role} have shape {leaf.shape}, and not a row for each of {count}"
            )
        if isinstance(leaf, Frames):
            return _lazy_row(leaf, along, index)
        value = leaf[:, index] if along else leaf[index]
        return value if isinstance(value, Frames) else np.asarray(value)

    return {role: each(functools.partial(taken, role), nest) for role, nest in arrays.items()}


def _lazy_row(frames: Frames, axis: int, index: int) -> Frames:
    def read(start: int, stop: int) -> np.ndarray:
        return frames[start:stop, index] if axis else frames[index][start:stop]

    return Frames((frames.shape[1 - axis], *frames.shape[2:]), read, frames.dtype)


def _inferred(arrays: Arrays, table: Table, request: Request) -> str:
    has_two = _has_two_leading_axes(arrays, table, request)
    if has_two is False:
        return "time"
    axis = _time_axis(arrays)
    shape = leaves(arrays["observations"])[0].shape
    if has_two is None and axis != 1:
        if request.decisions.get("axes") is None:
            raise UserError(
                f"its observations have shape {list(shape)}, which could be {shape[0]} steps "
                f"(--axes time), {shape[0]} episodes of {shape[1]} steps (--axes episode,time), or "
                f"{shape[0]} steps of {shape[1]} environments (--axes time,env). Give the flag "
                "that is right, or --env"
            )
        return request.decisions["axes"]
    if axis is None and table.scope is Scope.EPISODE and not table.listed:
        axis = 0  # One episode of several agents
    if axis is None and "axes" not in request.decisions:
        is_conventional = table.listed or shape[0] < shape[1] or table.scalar_rank > 1
        if not is_conventional:
            raise UserError(
                f"its arrays start with the axes {list(shape[:2])}, which could be {shape[0]} "
                f"episodes of {shape[1]} steps (--axes episode,time) or {shape[0]} steps of "
                f"{shape[1]} environments (--axes time,env). Give the flag that is right"
            )
        if not table.listed:
            request.warn(
                f"The axes {list(shape[:2])} are read as [episode, time]. If they are steps of "
                "parallel environments, give --axes time,env."
            )
        axis = 1
    if axis is not None:
        request.decisions["axes"] = "episode,time" if axis else "time,env"
    return request.decisions["axes"]


def _has_two_leading_axes(arrays: Arrays, table: Table, request: Request) -> bool | None:
    """Returns whether a step is indexed by two axes, or None if the evidence allows both."""
    if table.scalar_rank > 1:
        return True
    observations, actions = leaves(arrays["observations"]), leaves(arrays.get("actions", ()))
    if min(x.ndim for x in [*observations, *actions]) < 2:
        return False
    rows, columns = observations[0].shape[:2]
    marks = {role: arrays[role].shape for role in _PER_STEP_SCALARS if role in arrays}
    widths = {x.shape[1] for x in actions} | {x[1] for x in marks.values() if x[1:2] > (1,)}
    if len({x.shape[:2] for x in observations}) > 1 or not widths <= {columns, columns - 1}:
        return bool(table.listed and marks.get("rewards", ())[1:2] > (1,))
    if any(shape[1:2] > (1,) for shape in marks.values()):
        return True
    if table.scope is Scope.EPISODE or (columns == 1 and not table.listed):
        return False
    if (by_spec := _rank_by_spec(observations, request.observation_spec)) is not None:
        return by_spec == 2
    if table.listed:
        return _lists_episodes(arrays, table)
    lengths = arrays.get("lengths")
    if lengths is not None and lengths.shape == (rows,) and lengths.dtype.kind in "iu":
        return bool(lengths.max() <= columns and len(np.unique(lengths)) > 1) or None
    flags = [arrays[role] for role in _FLAGS if role in arrays]
    if marks.keys() - {*_FLAGS} or (flags and not np.any(flags, 0).all()):
        return False
    if max(x.ndim for x in observations) < 3:
        return False
    if _holds_images(observations) and (columns <= 4 or columns not in widths):
        return False
    if rows == 1:
        return True
    is_smooth = evidence.smooth_axis(arrays["observations"]) == 0
    return False if (is_smooth or columns < 4) and columns not in widths else None


def _holds_images(observations: list[Any]) -> bool:
    """Returns whether a row is a whole image, as opposed to a sequence of them or of vectors."""
    return all(_is_image_row(x.shape[1:], x.dtype) for x in observations)


def _is_image_row(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    if len(shape) == 2:
        return dtype in (np.uint8, np.uint16) and min(shape) >= 8
    if dtype == np.uint8 and (has_image_shape(shape) or has_image_shape(shape[::-1])):
        return True
    # Floats count only with few channels, first or last, and two long sides.
    return len(shape) == 3 and min(shape[::2]) <= 4 and min(shape[1], max(shape[::2])) >= 16


def _lists_episodes(arrays: Arrays, table: Table) -> bool | None:
    """Returns whether a list's items are episodes rather than steps, or None if both may be."""
    observations, actions = leaves(arrays["observations"])[0], arrays.get("actions")
    if "rewards" in arrays and arrays["rewards"].ndim == 1:
        return False
    flags = [np.ravel(arrays[role]) for role in _FLAGS if role in arrays]
    if observations.shape[1] == 1 and flags:
        return bool(np.any(flags, 0).all())
    if observations.ndim == 2 and observations.dtype.kind == "f":
        marks = [arrays[x] for x in (*_PER_STEP_SCALARS[1:], "step") if x in arrays]
        # An episode's id is its own, and a mark that varies from row to row is a step's.
        if any(1 < len(np.unique(x)) < len(x) for x in marks):
            return False
        if _is_plural(table) and "rewards" not in arrays:
            return None if evidence.smooth_axis(observations) != 0 else False
    is_sequence = observations.ndim > 2 and not _holds_images([observations])
    return _is_plural(table) or (is_sequence and (actions is None or observations.shape[1] > 1))


def _is_plural(table: Table) -> bool:
    return any(canonical(x) in ("observations", "states", "actions", "acts") for x in table.columns)


def _rank_by_spec(observations: list[Any], spec: Any) -> int | None:
    """Returns the number of leading axes that leaves the environment's shapes, if only one does."""
    if spec is None:
        return None

    def squeezed(shapes: Any) -> list[list[int]]:
        return sorted([size for size in shape if size != 1] for shape in shapes)

    wanted = squeezed(leaf.shape for leaf in tree.flatten(spec))
    fits = [rank for rank in (1, 2) if squeezed(x.shape[rank:] for x in observations) == wanted]
    return fits[0] if len(fits) == 1 else None


def _time_axis(arrays: Arrays) -> int | None:
    """Returns which of two leading axes is time. The stronger evidence comes first."""
    observations = arrays["observations"]
    shape = leaves(observations)[0].shape[:2]
    if shape[0] == 1:
        return 1
    steps = leaves(arrays.get("actions", arrays.get("rewards", observations)))[0].shape[:2]
    found = [axis for axis in range(len(steps)) if shape[axis] == steps[axis] + 1]
    per_episode = [arrays[x].shape for x in ("lengths", *_FLAGS) if x in arrays]
    if len(found) != 1 and shape[0] != shape[1]:
        found = [axis for axis in (0, 1) if (shape[1 - axis],) in per_episode]
    if len(found) != 1 and "next_observations" in arrays:
        later = arrays["next_observations"]
        found = [x for x in (0, 1) if (evidence.linked_fraction(observations, later, x) or 0) > 0.5]
    flags = [arrays[role] != 0 for role in (*_FLAGS, "episode_starts") if role in arrays]
    flags = [x.reshape(steps) for x in flags if x.shape[:2] == steps and x.size == np.prod(steps)]
    if len(found) != 1 and flags:  # No environment ends an episode at every one of its steps.
        marked = np.any(flags, 0)
        found = [axis for axis in (0, 1) if not marked.all(axis).any()]
        smooth = evidence.smooth_axis(observations)
        found = [] if smooth is not None and smooth not in found else found
    if len(found) != 1 and (blank := evidence.blank_rows(observations, 2)) is not None:
        found = [axis for axis in (0, 1) if padding.is_trailing(np.moveaxis(blank, axis, 1))]
    return found[0] if len(found) == 1 else evidence.smooth_axis(observations)
