"""Finds cameras that are black or frozen, from a few frames of each episode."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tree

from tfgail.core.episode import Episode, leaves
from tfgail.core.frames import has_image_shape
from tfgail.data.cleaning.pictures import thumbnails
from tfgail.data.cleaning.report import Report
from tfgail.data.cleaning.signals import Table

_FRAMES = 5
_BLACK = 0.02
# Decoding one picture twice differs by less than this fraction of full brightness in any cell.
_SAME = 0.004
# The state moves by this fraction of its span while a frozen camera shows nothing.
_MOVED = 0.15


def camera_findings(episodes: Sequence[Episode], state: Table, report: Report) -> Iterator[str]:
    """Yields a sentence for each camera that fails."""
    for leaf, (keys, first) in enumerate(tree.flatten_with_path(episodes[0].observations)):
        if not has_image_shape(first.shape[1:]) or first.dtype.kind not in "uf":
            continue
        name, black, frozen, works = "/".join(map(str, keys)) or "the camera", [], {}, False
        for index, episode in enumerate(episodes):
            video = leaves(episode.observations)[leaf]
            steps = np.unique(np.linspace(0, len(episode) - 1, _FRAMES).astype(int))
            frames = thumbnails(video, steps)
            is_black = frames.max(1) < _BLACK
            same = np.abs(np.diff(frames, axis=0)).max(1) <= _SAME
            works |= not same.all()
            if is_black[1:].any() or is_black.all():
                black.append(index)
            elif span := _frozen_span(video, steps, frames, same, state, index):
                frozen[index] = span
        # A camera that sees nothing move in any episode shows a fixed scene, such as the goal.
        if not works and len(frozen) > 1 and not _is_one_picture(episodes, leaf):
            frozen = {}
        if faults := _faults(name, black, frozen, report):
            faulty = {*black, *frozen}
            cure = "Choose the other observations with --column observations=NAMES"
            if len(faulty) < len(episodes):
                cure = f"Leave those episodes out with {report.exclusion(faulty)}"
            yield f"{name} {faults}. A policy learns nothing from such frames. {cure}."


def _faults(name: str, black: list[int], frozen: dict[int, int], report: Report) -> str:
    faults = []
    if frozen:
        which, first = report.flag(frozen, f"{name} frozen"), next(iter(frozen.values()))
        after = f"after {first:,} frame{'s' * (first > 1)}"
        faults.append(
            f"freezes in {which} (the first of them {after})"
            if len(frozen) > 1
            else f"freezes {after} of {which}"
        )
    if black:
        faults.append(f"is black in {report.flag(black, f'{name} black')}")
    return ", and ".join(faults)


def _frozen_span(
    video: Any, steps: np.ndarray, frames: np.ndarray, same: np.ndarray, state: Table, index: int
) -> int | None:
    """Returns the number of live frames before the picture stays the same while the state moves."""
    values, tells = state.episode(index), state.span > 0
    for part in np.flatnonzero(same).tolist():
        stop = part + 1 + int(np.argmin([*same[part + 1 :], False]))
        moves = np.ptp(values[steps[part] : steps[stop] + 1], axis=0)[tells] / state.span[tells]
        # Without a state, only a picture that stays for most of the episode is suspect.
        is_suspect = (
            (moves > _MOVED).mean() >= 0.25 if tells.any() else 2 * (stop - part) > len(same)
        )
        if not is_suspect or steps[stop] - steps[part] < 3:
            continue
        # A scene can look the same twice. A frozen picture is the same in between, too.
        between = thumbnails(video, [steps[part] + 1, (steps[part] + steps[part + 1]) // 2])
        if np.abs(between - frames[part]).max() > _SAME:
            continue
        live, frozen = int(steps[part - 1]) if part else -1, int(steps[part])
        while frozen - live > 1:
            middle = (live + frozen) // 2
            is_same = np.abs(thumbnails(video, [middle])[0] - frames[part]).max() <= _SAME
            live, frozen = (live, middle) if is_same else (middle, frozen)
        return frozen + 1
    return None


def _is_one_picture(episodes: Sequence[Episode], leaf: int) -> bool:
    first, last = (thumbnails(leaves(episodes[i].observations)[leaf], [0]) for i in (0, -1))
    return bool(np.abs(first - last).max() <= _SAME)
