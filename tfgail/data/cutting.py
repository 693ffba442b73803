"""Makes episodes of arrays that have been given their roles."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tree

from tfgail.core.episode import Episode, Nest, leaves, no_actions, rows, shapes
from tfgail.core.errors import UserError, notice
from tfgail.core.frames import Frames
from tfgail.data.columns import Columns, roles
from tfgail.data.request import Request

Table = dict[str, Nest]
# Where these are present, `terminals` only say how an episode ended, and not where.
_BOUNDARIES = ("episode", "episode_starts", "episode_ends")
_EPISODE_OVERHEAD = 1000


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def one_each(sources: Iterable[Columns], request: Request) -> list[Episode]:
    """Each source is one episode."""
    episodes = []
    for index, columns in enumerate(sources):
        with blaming(f"episode {index}"):
            episodes.append(whole(roles(columns, request)))
    return episodes


def whole(table: Table, *, finished: bool = True) -> Episode:
    """One episode. A flag is one value for all of it, or one for each step."""
    terminated, timed_out = (
        bool(np.ravel(table.get(name, False))[-1:].any()) for name in ("terminals", "timeouts")
    )
    actions = table.get("actions")
    if actions is None and np.ndim(table.get("terminals", 0)):
        actions = no_actions(len(table["terminals"]))
    told = "terminals" in table and "timeouts" in table
    return Episode(
        _with_final(table["observations"], table.get("next_observations")),
        actions,
        rewards=table.get("rewards"),
        terminated=terminated,
        truncated=timed_out or (finished and not told),
    )


def cut(table: Table, request: Request, *, one_of_many: bool = False) -> list[Episode]:
    """Cuts arrays with one row for each step where their marks say that episodes end.

    With `one_of_many`, they are a file in a folder of episodes, which ends where its episode does.
    """
    marks = [table[name] for name in ("rewards", "terminals", "timeouts") if name in table]
    if any(np.ndim(x) > 1 and np.shape(x)[1] > 1 for x in marks):  # [episode, time, ...]
        return _stacked(table)
    if any(np.ndim(x) == 0 for x in marks):
        with blaming("episode 0"):
            return [whole(table)]
    observations = table["observations"]
    per_step = {name: values for name, values in table.items() if name != "observations"}
    steps = _count(per_step.get("actions", next(iter(per_step.values()), observations)))
    if not steps:
        raise UserError("it has no steps")
    for name, values in per_step.items():
        if _count(values) != steps:
            raise UserError(f"it has {_count(values)} {name} for {steps} actions")
    per_step.setdefault("actions", no_actions(steps))
    for name in {"terminals", "timeouts", "episode_starts", "episode_ends"} & table.keys():
        per_step[name] = _flags(table[name], name, steps)

    ended = _ends(per_step, steps)
    finished = ended[-1] or one_of_many
    stops = [*(np.flatnonzero(ended[:-1]) + 1).tolist(), steps]
    request.spend(_EPISODE_OVERHEAD * len(stops), f"{len(stops):,} episodes")
    extra = _count(observations) - steps
    if extra not in (0, len(stops)):
        raise UserError(
            f"it has {_count(observations)} observations for {steps} actions in {len(stops)} "
            f"episodes; expected {steps}, or {steps + len(stops)} with each episode's final one"
        )
    episodes = []
    for index, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        part = {name: rows(values, slice(start, stop)) for name, values in per_step.items()}
        seen = slice(start + index, stop + index + 1) if extra else slice(start, stop)
        part["observations"] = rows(observations, seen)
        if extra:
            part.pop("next_observations", None)
        if stop == steps and one_of_many and not ended[-1]:
            part["timeouts"] = True
        with blaming(f"episode {index}"):
            episodes.append(whole(part, finished=stop < steps or finished))
    if not finished:
        notice(
            f"The last episode stops after {len(episodes[-1])} steps without an end mark. "
            "Its steps are used, but it is left out of the expert's return."
            if len(episodes) > 1
            else "The demonstrations mark no episode ends ('terminals' or 'timeouts'), "
            "so they are read as one unfinished episode."
        )
    return episodes


def _stacked(table: Table) -> list[Episode]:
    episodes = []
    for index in range(_count(table["observations"])):
        with blaming(f"episode {index}"):
            episodes.append(whole(rows(table, index)))
    return episodes


def _count(values: Nest) -> int:
    first = leaves(values)[0]
    return len(first) if first.ndim else 1


def _ends(table: Table, steps: int) -> np.ndarray:
    """Whether each step is the last of its episode."""
    ended = np.zeros(steps, bool)
    if "episode" in table:
        ended |= np.append(np.ravel(table["episode"][1:] != table["episode"][:-1]), True)
    if "episode_starts" in table:
        ended |= np.append(table["episode_starts"][1:], True)
    given = any(name in table for name in _BOUNDARIES)
    for name in ("episode_ends",) if given else ("terminals", "timeouts"):
        ended |= table.get(name, False)
    return ended


def _flags(values: np.ndarray, name: str, steps: int) -> np.ndarray:
    is_flag = values.size == steps and values.dtype.kind in "biuf"
    if not is_flag or (values.dtype != bool and not ((values == 0) | (values == 1)).all()):
        raise UserError(f"its {name} must be one true or false value for each step")
    return values.reshape(steps).astype(bool, copy=False)


def _with_final(observations: Nest, later: Nest | None) -> Nest:
    """Appends the observation that the last step led to, where it was recorded."""
    if later is None:
        return observations
    if shapes(later) != shapes(observations) or _count(later) != _count(observations):
        raise UserError(
            f"it has {_count(later)} next_observations of shape {shapes(later)}, "
            f"but {_count(observations)} observations of shape {shapes(observations)}"
        )

    def joined(seen: Any, after: Any) -> Any:
        if isinstance(seen, Frames):
            return seen.followed_by(after[-1:])
        return np.concatenate([seen, after[-1:]])

    pairs = zip(leaves(observations), leaves(later), strict=True)
    return tree.unflatten_as(observations, [joined(*pair) for pair in pairs])
