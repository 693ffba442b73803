"""What the readers share: finding named columns, and cutting them into episodes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfgail.core.episode import Episode, no_actions
from tfgail.core.errors import UserError

_SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "rewards": ("rewards", "reward", "rews"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
}


def named(source: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns the known columns of `source` under their standard names, in any letter case."""
    columns = {}
    for name, spellings in _SPELLINGS.items():
        for spelling in spellings:
            keys = [key for key in source if str(key).strip().lower() == spelling]
            if len(keys) > 1:
                raise UserError(f"both {keys[0]!r} and {keys[1]!r} could be the {name}; keep one")
            if keys:
                columns[name] = source[keys[0]]
                break
    found = ", ".join(repr(key) for key in list(source)[:20]) or "nothing"
    if "observations" not in columns:
        raise UserError(f"it has no 'observations'; it holds {found}")
    if "actions" not in columns:
        per_step = [
            columns[name] for name in ("rewards", "terminals", "timeouts") if name in columns
        ]
        steps = len(next((x for x in per_step if np.ndim(x)), columns["observations"]))
        columns["actions"] = no_actions(steps)
    return columns


def with_final(observations: Any, next_observations: Any) -> Any:
    """Appends the observation that the last step led to, where it was recorded."""
    if next_observations is None:
        return observations
    if np.shape(next_observations) != np.shape(observations):
        raise UserError(
            f"next_observations have shape {np.shape(next_observations)}, "
            f"but observations have {np.shape(observations)}"
        )
    return np.concatenate([observations, next_observations[-1:]])


def episodes(fields: Iterable[dict[str, Any]]) -> list[Episode]:
    """Builds episodes, and names the one that is at fault."""
    built = []
    for index, arguments in enumerate(fields):
        try:
            built.append(Episode(**arguments))
        except UserError as error:
            raise UserError(f"episode {index}: {error}") from None
    return built
