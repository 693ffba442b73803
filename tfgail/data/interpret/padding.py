"""Removes the padding that brings episodes of different lengths to one length."""

import numpy as np

from tfgail.core.episode import each, leaves
from tfgail.core.errors import UserError
from tfgail.data.interpret import evidence
from tfgail.data.interpret.roles import Arrays
from tfgail.data.request import Request


def is_trailing(blank: np.ndarray) -> bool:
    """Returns whether there are blanks, and they all come after the last value of their row."""
    return bool(blank.any() and not blank[:, 0].any() and (blank[:, 1:] >= blank[:, :-1]).all())


def trimmed(rows: list[Arrays], request: Request) -> tuple[list[Arrays], bool]:
    """Returns sequences of equal length without their padding, and whether they had any."""
    first = rows[0]
    steps = len(leaves(first.get("actions", first["observations"]))[0])
    if request.options.ends == ("none",):
        return rows, False
    tests = {
        "the lengths": _by_lengths,
        "the mask": _by_mask,
        "the first end mark": _by_first_mark,
        "trailing zeros or NaN": _by_blanks,
    }
    for how, test in tests.items():
        lengths = test(rows, steps, request)
        if lengths is not None and lengths.min() < steps:
            request.note("Padding", f"removed, by {how} (--ends none keeps it)")
            return [_cut(x, int(n), steps) for x, n in zip(rows, lengths, strict=True) if n], True
    return rows, False


def _cut(row: Arrays, length: int, steps: int) -> Arrays:
    def cut(leaf: np.ndarray) -> np.ndarray:
        is_per_step = leaf.ndim and len(leaf) in (steps, steps + 1)
        return leaf[: length + len(leaf) - steps] if is_per_step else leaf

    return {role: each(cut, nest) for role, nest in row.items()}


def _by_lengths(rows: list[Arrays], steps: int, request: Request) -> np.ndarray | None:
    if "lengths" not in rows[0] or rows[0]["lengths"].size != 1:
        return None
    lengths = np.array([row["lengths"].item() for row in rows])
    if lengths.dtype.kind not in "iuf" or not np.isin(lengths, range(steps + 1)).all():
        raise UserError(f"its lengths must be whole numbers from 0 to {steps}, the padded length")
    return lengths


def _by_mask(rows: list[Arrays], steps: int, request: Request) -> np.ndarray | None:
    """A mask may be true for the steps or for the padding, since no episode starts with padding."""
    if "mask" not in rows[0] or rows[0]["mask"].size != steps:
        return None
    mask = np.array([row["mask"].ravel() != 0 for row in rows])
    padding = mask if not mask[:, 0].any() else ~mask
    if not is_trailing(padding):
        if padding.any() and "mask" in request.choices:
            raise UserError("its mask must mark an unbroken run of steps from each episode's start")
        return None
    # In much reinforcement learning code, a "mask" is 1 - done, and so is 0 on a real last step.
    lengths = (~padding).sum(1)
    if (
        "mask" not in request.choices
        and lengths.min() == steps - 1
        and not _is_blank(rows, lengths)
    ):
        return None
    return lengths


def _is_blank(rows: list[Arrays], lengths: np.ndarray) -> bool:
    blanks = [evidence.blank_rows(row["observations"], 1) for row in rows]
    return all(x is not None and x[n:].all() for x, n in zip(blanks, lengths, strict=True))


def _by_first_mark(rows: list[Arrays], steps: int, request: Request) -> np.ndarray | None:
    """Steps after the first mark are padding if they are blank or repeat, and not a new episode."""
    roles = [x for x in ("terminals", "timeouts") if x in rows[0] and rows[0][x].size == steps]
    if not roles or not evidence.numeric_leaves(rows[0]["observations"]):
        return None
    marked = np.array([np.any([row[x].ravel() != 0 for x in roles], 0) for row in rows])
    lengths = np.where(marked.any(1), marked.argmax(1) + 1, steps)
    is_shown = False
    for row, length in zip(rows, lengths, strict=True):
        for leaf in evidence.numeric_leaves(row["observations"]):
            if not np.nan_to_num(leaf[:length]).any():
                continue
            values = np.nan_to_num(leaf[length - 1 : steps])
            # The row after the mark may be the final observation.
            if (values[2:] != values[-1]).any():
                return None
            is_shown |= (
                len(values) > 3
                or not values[-1].any()
                or ((values[1:] == values[0]).all() and len(values) > 1)
            )
    return lengths if is_shown else None


def _by_blanks(rows: list[Arrays], steps: int, request: Request) -> np.ndarray | None:
    parts = evidence.numeric_leaves(rows[0]["observations"])
    if not any(x.ndim > 1 and x[0].size > 1 for x in parts):  # A single number may well be zero.
        return None
    blank = np.array([evidence.blank_rows(row["observations"], 1) for row in rows])
    if not is_trailing(blank):
        return None
    lengths = (~blank).sum(1) - (blank.shape[1] - steps)
    for row, length in zip(rows, lengths, strict=True):
        tails = [np.nan_to_num(x[length:]) for x in evidence.numeric_leaves(row.get("actions", ()))]
        if any(len(tail) and (tail != tail[-1]).any() for tail in tails):
            return None
    return lengths
