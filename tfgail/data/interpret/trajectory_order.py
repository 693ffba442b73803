"""Puts `Trajectory` items in order: it separates environments, and joins overlapping windows."""

import collections
import hashlib
from typing import Any

import numpy as np
import tree

from tfgail.core import ends
from tfgail.core.episode import concatenate, each, rows
from tfgail.core.errors import UserError
from tfgail.data.interpret import evidence
from tfgail.data.request import Request

# The arrays of a `Trajectory`, by name.
Item = dict[str, Any]


def streams(
    items: list[Item], request: Request, *, ordered: bool, is_batch: bool | None
) -> list[Item]:
    """Returns unbroken sequences of frames, each with one leading axis of time.

    Args:
        items: Frames with no, one or two leading axes.
        request: Its `axes` option overrides the evidence.
        ordered: Whether an item may continue the one before it.
        is_batch: False if an item's one leading axis is known to be time.
    """
    rank = items[0]["step_type"].ndim
    if rank == 2:
        by_time = [_is_time_major(item, request) for item in items]
        windows = [
            rows(item, np.s_[:, index] if is_major else index)
            for item, is_major in zip(items, by_time, strict=True)
            for index in range(item["step_type"].shape[is_major])
        ]
        if all(len(window["step_type"]) == 1 for window in windows):
            return streams(windows, request, ordered=ordered, is_batch=False)
        return _joined_windows(windows, request) or windows
    items = [each(lambda x: x[None], item) for item in items] if rank == 0 else items
    lengths = {len(item["step_type"]) for item in items}
    if len(lengths) == 1 and min(lengths) > 1 and len(items) > 1:
        stacked = concatenate([each(lambda x: x[None], item) for item in items])
        is_window = not _breaks(stacked, 1) and request.options.axes != "time,env"
        if is_window and (joined := _joined_windows(items, request)):
            return joined
        if is_batch is None and _is_time_major(stacked, request):
            return [rows(stacked, np.s_[:, index]) for index in range(min(lengths))]
    return [concatenate(items)] if ordered else items


def _breaks(item: Item, axis: int) -> int:
    """Counts the frames whose step type is not the one that the frame before announced."""
    now, announced = (np.moveaxis(item[x], axis, 0) for x in ("step_type", "next_step_type"))
    # A recorder may leave out the boundary between two episodes.
    skips = (announced[:-1] == ends.LAST) & (now[1:] == ends.FIRST)
    return int(((now[1:] != announced[:-1]) & ~skips).sum())


def _is_time_major(item: Item, request: Request) -> bool:
    """Returns whether the first of two leading axes is time, as a batched driver has it."""
    if request.options.axes:
        return request.options.axes.startswith("time,")
    shape = item["step_type"].shape
    if 1 in shape:
        return shape[0] > 1 and not _breaks(item, 0)
    breaks = [_breaks(item, axis) for axis in (0, 1)]
    is_major = not breaks[0] and bool(breaks[1])
    if not any(breaks) and not (item["step_type"] != ends.MID).any():
        if (axis := evidence.smooth_axis(item["observation"])) is None:
            raise UserError(
                f"its step types do not show whether its axes {list(shape)} are sequences of steps "
                "(--axes episode,time) or steps of parallel environments (--axes time,env). Give "
                "the one that is right"
            )
        is_major = axis == 0
    if is_major:
        request.note("Axes", "[time, env] (--axes)")
    return is_major


def _frame_ids(window: Item, known: dict[bytes, int]) -> tuple[int, ...]:
    """Numbers each frame by its content."""
    parts = [x if x.dtype != object else x.astype(bytes) for x in tree.flatten(window)]
    frames = (b"".join(x[t].tobytes() for x in parts) for t in range(len(window["step_type"])))
    return tuple(known.setdefault(hashlib.sha1(x).digest(), len(known)) for x in frames)


def _joined_windows(windows: list[Item], request: Request) -> list[Item]:
    """Returns the sequences that the windows were cut from, or [] if they do not overlap."""
    length = len(windows[0]["step_type"])
    if len(windows) < 2 or any(len(window["step_type"]) != length for window in windows):
        return []
    known: dict[bytes, int] = {}
    ids = [_frame_ids(window, known) for window in windows]
    if len(known) == length * len(windows):
        return []
    real = [ends.is_step(window["step_type"]) for window in windows]
    # A window that starts an episode, or starts on a boundary, continues no other.
    inner = [i for i, window in enumerate(windows) if window["step_type"][0] == ends.MID]
    for stride in range(1, length):
        tails = collections.Counter(x[stride:] for x in ids)
        continued = sum(ids[i][:-stride] in tails for i in inner)
        if continued and len(inner) - continued <= max(1, len(inner) // 5):
            break
    else:
        return []
    request.note("Axes", f"windows of {length} frames, {stride} apart, joined where they overlap")
    chains = _chains(ids, real, stride, request)
    return [
        concatenate([windows[first], *(rows(windows[i], slice(-stride, None)) for i in rest)])
        for first, *rest in chains
    ]


def _chains(
    ids: list[tuple[int, ...]], real: list[np.ndarray], stride: int, request: Request
) -> list[list[int]]:
    """Uses each window once, starting from those that continue no other."""
    successors = collections.defaultdict(list)
    for index in reversed(range(len(ids))):
        if real[index][:-stride].any():
            successors[ids[index][:-stride]].append(index)
    if any(len({ids[i] for i in found}) > 1 for found in successors.values()):
        request.warn(
            "Some frames occur more than once, so the overlapping windows may have been joined "
            "into other episodes than were played. Every transition is a real one."
        )
    waiting = collections.Counter(x[stride:] for x in ids)
    starts, others = list[int](), list[int]()
    for index, window in enumerate(ids):
        continues = bool(real[index][:-stride].any()) and waiting[window[:-stride]] > 0
        waiting[window[:-stride]] -= continues
        (others if continues else starts).append(index)
    unused, chains = set(others), []
    for position, start in enumerate([*starts, *others]):
        if position >= len(starts) and start not in unused:
            continue
        unused.discard(start)
        chain = [start]
        while candidates := successors.get(ids[chain[-1]][stride:]):
            if (index := candidates.pop()) in unused:
                unused.remove(index)
                chain.append(index)
        chains.append(chain)
    return chains
