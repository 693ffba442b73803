"""Decides where the episodes of a sequence of steps end."""

import numpy as np

from tfgail.core.errors import UserError
from tfgail.data.interpret import evidence
from tfgail.data.interpret.roles import Arrays
from tfgail.data.request import Request
from tfgail.data.table import Scope

# Where one of these is present, `terminals` only say how an episode ended, and not where.
_EXPLICIT = ("episode", "episode_starts", "episode_ends")
_DESCRIPTIONS = {
    "episode": "the episode id",
    "episode_changes": "each change of the episode id",
    "terminal_runs": "the last of each run of terminals",
    "step": "the step counter's restarts",
    "jumps": "jumps between next_observations and the following observations",
}


def episode_ends(arrays: Arrays, steps: int, scope: Scope, request: Request) -> np.ndarray:
    """Returns whether each step is marked as the last of its episode.

    Args:
        arrays: A sequence whose `terminals` and `timeouts` have one value for each step or episode.
        steps: The number of steps.
        scope: What the container says about the episodes.
        request: Its `ends` option overrides the evidence.
    """
    given = request.options.ends
    if isinstance(given, int):
        request.note("Cut by", f"a fixed length of {given} steps (--ends)")
        return np.arange(1, steps + 1) % given == 0
    if given is None:
        marks = _by_evidence(arrays, steps, scope, request)
    else:
        found = {name: _mark(name, arrays, steps) for name in given if name != "none"}
        marks = {name: ended for name, ended in found.items() if ended is not None}
        if (missing := found.keys() - marks.keys()) and not request.one_of_several:
            raise UserError(f"--ends names {min(missing)!r}, and it has nothing that gives those")
        marks = _by_evidence(arrays, steps, scope, request) if missing else marks
    if used := [_DESCRIPTIONS.get(name, name) for name, ended in marks.items() if ended.any()]:
        request.note("Cut by", f"{', '.join(used)} (--ends)")
    return np.any([np.zeros(steps, bool), *marks.values()], 0)


def flags_of(values: np.ndarray, role: str) -> np.ndarray:
    """Returns an array of zeros and ones as Booleans, and refuses any other."""
    if not _is_binary(values):
        odd = next((x for x in np.ravel(values).tolist() if x not in (0, 1)), None)
        shown = "empty or NaN" if odd is None or odd != odd else f"{odd!r:.40}"
        raise UserError(
            f"its {role} must be one true or false value for each step, and one is {shown}"
        )
    return values.ravel().astype(bool, copy=False)


def _is_binary(values: np.ndarray) -> bool:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return False
    return values.dtype == bool or bool(((values == 0) | (values == 1)).all())


def _by_evidence(
    arrays: Arrays, steps: int, scope: Scope, request: Request
) -> dict[str, np.ndarray]:
    def present(*names: str) -> dict[str, np.ndarray]:
        return {name: x for name in names if (x := _mark(name, arrays, steps)) is not None}

    flags = present("terminals", "timeouts")
    marks = present(*_EXPLICIT) if scope is not Scope.EPISODE else {}
    if not marks and not any(x[:-1].any() for x in flags.values()) and scope is not Scope.EPISODE:
        marks = present("lengths")
    if marks or scope is Scope.EPISODE:
        ended = np.any([np.arange(steps) == steps - 1, *marks.values()], 0)
        shuffled = _out_of_order(arrays, ended, request) if marks else {}
        return marks | (shuffled or _inner_ends(arrays, flags, ended, request))
    if shuffled := _out_of_order(
        arrays, np.any([np.zeros(steps, bool), *flags.values()], 0), request
    ):
        return flags | shuffled
    if "terminals" in flags and _has_terminal_runs(arrays, flags, scope, request):
        flags = present("terminal_runs", "timeouts")
        if "timeouts" in flags and _is_periodic(flags["timeouts"]):
            del flags["terminal_runs"]
    ended = np.any([np.zeros(steps, bool), *flags.values()], 0)
    for name, mark in present("step").items():
        flags |= {name: mark} if (mark & ~ended)[:-1].any() else {}
    _check_alignment(arrays, flags, request)
    return flags | _unmarked_jumps(arrays, ended, request)


def _mark(name: str, arrays: Arrays, steps: int) -> np.ndarray | None:
    """Returns the last steps according to one kind of mark, or None if the table lacks it."""
    if name == "jumps":
        linked = evidence.links(arrays["observations"], arrays.get("next_observations", ()))
        return None if linked is None or len(linked) != steps - 1 else np.append(~linked, False)
    role = {"terminal_runs": "terminals", "episode_changes": "episode"}.get(name, name)
    values = arrays.get(role)
    if not isinstance(values, np.ndarray) or not values.ndim:
        return None
    if role in ("terminals", "timeouts"):
        ended = flags_of(values, role) if values.size == steps else None
        return ended & ~np.append(ended[1:], False) if ended is not None and name != role else ended
    if role == "episode":
        if values.size != steps:
            raise UserError(f"it has {len(values)} episode ids for {steps} actions")
        return np.append(np.ravel(values[1:] != values[:-1]), True)
    if role == "step":
        return _restarts(values.ravel()) if values.size == steps else None
    if role == "lengths":
        adds_up = values.dtype.kind in "iuf" and values.sum() == steps and values.min() >= 1
        return _at(np.cumsum(values), steps) if adds_up else None
    if values.size == steps and _is_binary(values):
        ended = flags_of(values, role)
        return ended if role == "episode_ends" else np.append(ended[1:], True)
    return _at(_offsets(values.ravel(), role, steps), steps)


def _at(stops: np.ndarray, steps: int) -> np.ndarray:
    ended = np.zeros(steps, bool)
    ended[stops.astype(np.int64) - 1] = True
    return ended


def _offsets(values: np.ndarray, role: str, steps: int) -> np.ndarray:
    """Returns the row after each episode. The last offset shows which convention they follow."""
    is_whole = values.dtype.kind in "iuf" and len(values) and (values == np.round(values)).all()
    if is_whole and (values[1:] > values[:-1]).all() and values[0] >= 0:
        if role == "episode_starts" and values[-1] <= steps:
            return np.append(values[values > 0], steps)
        if values[-1] == steps:
            return values[values > 0]
        if values[-1] == steps - 1:
            return values + 1
    raise UserError(
        f"its {role} must be one true or false value for each step, or rising offsets"
        + (f" that end at {steps}, the number of steps" if role == "episode_ends" else "")
    )


def _restarts(counter: np.ndarray) -> np.ndarray | None:
    """A counter rises at every step, except where it falls back to about its first value."""
    if counter.dtype.kind not in "iuf":
        return None
    changes = np.diff(counter.astype(np.float64))
    falls = ~(changes > 0)
    if not falls.any() or 2 * falls.sum() > len(changes):
        return None
    is_counter = np.ptp(counter[np.append(True, falls)][1:]) <= np.median(changes[~falls]) / 2
    is_counter &= counter[1:][falls].max() <= counter.min() + np.median(changes[~falls])
    return np.append(falls, True) if is_counter else None


def _inner_ends(
    arrays: Arrays, flags: dict[str, np.ndarray], ended: np.ndarray, request: Request
) -> dict[str, np.ndarray]:
    """Handles flags that turn on and off again inside an episode that is otherwise marked."""
    marked = np.any([np.zeros_like(ended), *flags.values()], 0)
    inner = marked & ~np.append(marked[1:], True) & ~ended
    if not inner.any():
        return {}
    jumps = _mark("jumps", arrays, len(ended))
    if jumps is not None and jumps[inner].all() and jumps.mean() < 0.5:
        return {name: mark & inner for name, mark in flags.items()}
    names = [*(x for x in _EXPLICIT if np.ndim(arrays.get(x, 0))), *flags]
    request.warn(
        "Some episodes have an end flag before their last step, and are not cut there. If each "
        f"such flag ends an episode, give --ends {','.join(names)}."
    )
    return {}


def _is_periodic(timeouts: np.ndarray) -> bool:
    lengths = np.diff(np.flatnonzero(timeouts), prepend=-1)
    return len(lengths) > 1 and not np.ptp(lengths)


def _has_terminal_runs(
    arrays: Arrays, flags: dict[str, np.ndarray], scope: Scope, request: Request
) -> bool:
    """Returns whether successive terminals are one end, as opposed to episodes of one step."""
    terminals, timeouts = flags["terminals"], flags.get("timeouts")
    repeats = terminals[:-1] & terminals[1:] & (True if timeouts is None else ~timeouts[:-1])
    if not repeats.any() or terminals.all():
        return False
    jumps = _mark("jumps", arrays, len(terminals))
    if jumps is not None and jumps[~terminals].mean() < 0.5:
        is_run = jumps[:-1][repeats].mean() < 0.5
        if not is_run or jumps[:-1][terminals[:-1] & ~terminals[1:]].all():
            return bool(is_run)
    last = terminals & ~np.append(terminals[1:], False)
    if timeouts is not None and (timeouts[last].all() or _is_periodic(timeouts)):
        return True
    if scope is Scope.FILE and not last[:-1].any():
        return True
    ended = terminals if timeouts is None else terminals | timeouts
    lengths = np.diff(np.flatnonzero(ended), prepend=-1)
    others = "" if timeouts is None else ",timeouts"
    # A task with real one-step episodes also has some of two or three steps.
    if 4 * np.isin(lengths, (2, 3)).sum() >= repeats.sum() or 5 * repeats.sum() <= len(lengths):
        request.warn(
            "Successive terminals are read as episodes of one step. If the flag stays true once "
            f"the goal is reached, give --ends terminal_runs{others}."
        )
        return False
    raise UserError(
        f"its terminals are true on successive steps, which could make {len(lengths)} episodes, "
        f"{repeats.sum()} of them one step long (--ends terminals{others}), or "
        f"{len(lengths) - repeats.sum()} in which the flag stays true at the goal "
        f"(--ends terminal_runs{others}). Give the flag that is right"
    )


def _out_of_order(arrays: Arrays, ended: np.ndarray, request: Request) -> dict[str, np.ndarray]:
    """Rows that were shuffled, sampled or thinned are steps of their own, and not a sequence."""
    observations, later = arrays["observations"], arrays.get("next_observations")
    fraction = None if later is None else evidence.linked_fraction(observations, later)
    if fraction is None or fraction + ended[:2000].mean() >= 0.5:
        return {}
    jumps = _mark("jumps", arrays, len(ended))
    if jumps is None or not evidence.are_transitions(observations, later):
        return {}
    request.report(
        "The rows are shuffled or thinned: most next_observations are not the following row's "
        "observations. So each step is read on its own, as with --ends jumps, and no policy can "
        "learn from what came before or after it. Save the steps in order if you can."
    )
    return {"jumps": jumps}


def _unmarked_jumps(arrays: Arrays, ended: np.ndarray, request: Request) -> dict[str, np.ndarray]:
    """A next observation that the following step does not start from shows a reset."""
    if "next_observations" not in arrays:
        return {}
    fraction = evidence.linked_fraction(arrays["observations"], arrays["next_observations"])
    if fraction is None:
        return {}
    if fraction + ended[:2000].mean() < 0.5:
        request.warn(
            "Most next_observations differ from the following row's observations, so the rows may "
            "be shuffled or thinned. If so, --ends jumps keeps each step with its own next "
            "observation."
        )
        return {}
    jumps = _mark("jumps", arrays, len(ended))
    return {"jumps": jumps} if jumps is not None and (jumps & ~ended).any() else {}


def _check_alignment(arrays: Arrays, flags: dict[str, np.ndarray], request: Request) -> None:
    """Rollout buffers often store `done` with the observation after it, which starts an episode."""
    parts = [x for x in evidence.numeric_leaves(arrays["observations"]) if x.dtype.kind == "f"]
    terminals = flags.get("terminals", np.zeros(0, bool))
    rows = np.flatnonzero(terminals[1:-1])[:200] + 1
    if not parts or not len(rows) or len(parts[0]) != len(terminals):
        return
    values = parts[0]

    def moves(starts: np.ndarray) -> np.ndarray:
        changes = values[starts + 1] - values[starts]
        return np.linalg.norm(changes.reshape(len(starts), -1), axis=1)

    before, after = moves(rows - 1), moves(rows)
    if (before > 3 * after).mean() < 0.9:
        return
    if len(rows) < (2 if terminals[0] else 5):  # So few could be chance, unless they stand out.
        others = np.setdiff1d(np.arange(min(len(values) - 1, 2000)), rows - 1)
        if terminals[-1] or len(others) < 10 or before.min() < 3 * np.quantile(moves(others), 0.95):
            return
    name = request.decisions.get(("order", "terminals"), ["NAME"])[0]
    raise UserError(
        "its observations jump just before each terminal, and not after it, so the flags may mark "
        f"the first step of an episode (--column episode_starts={name}) and not the last "
        f"(--ends {','.join(flags)}). Give the flag that is right"
    )
