"""One recorded episode, which checks itself."""

import dataclasses
from typing import Any

import numpy as np
import tree

from tfgail.core.errors import UserError

# An array, or a dict or tuple of them.
Nest = Any


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    """T steps of a demonstration.

    Attributes:
        observations: T or T + 1 rows; the extra one is what the last action led to.
        actions: T rows. If they were not recorded, give None; they then have no columns, and T
            is the number of rewards, or else of observations.
        rewards: T numbers, or None. They are reported and never learned from.
        terminated: The task itself ended, so nothing can follow.
        truncated: A time limit or the recorder ended an episode that could have gone on.
            With neither flag, the recording stops in the middle of the episode.
    """

    observations: Nest
    actions: Any
    _: dataclasses.KW_ONLY
    rewards: np.ndarray | None = None
    terminated: bool = False
    truncated: bool = False

    def __post_init__(self) -> None:
        observations = _observations(self.observations)
        if self.actions is None:
            counted = tree.flatten(observations)[0] if self.rewards is None else self.rewards
            actions = no_actions(len(counted))
        elif getattr(self.actions, "shape", ())[1:] == (0,):
            actions = no_actions(len(self.actions))
        else:
            actions = _numbers(self.actions, "actions")
        steps = len(actions)
        if not steps:
            raise UserError("it has no steps")
        if actions.dtype != np.float32:
            actions = actions.astype(np.int64)
            if actions.shape[1:] == (1,):
                actions = actions[:, 0]

        counts = {len(leaf) for leaf in tree.flatten(observations)}
        if counts not in ({steps}, {steps + 1}):
            found = " and ".join(map(str, sorted(counts))) or "no"
            raise UserError(
                f"it has {found} observations for {steps} actions; expected {steps} or {steps + 1}"
            )

        rewards = self.rewards
        if rewards is not None:
            rewards = _numbers(rewards, "rewards", np.float64).reshape(-1).astype(np.float64)
            if len(rewards) != steps:
                raise UserError(f"it has {len(rewards)} rewards for {steps} actions")

        self.__dict__.update(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminated=bool(self.terminated),
            truncated=bool(self.truncated and not self.terminated),
        )

    def __len__(self) -> int:
        return len(self.actions)


def no_actions(steps: int) -> np.ndarray:
    return np.zeros((steps, 0), np.float32)


def rows(nest: Nest, index: Any) -> Nest:
    """Indexes every array of `nest` along its first axis."""
    return tree.map_structure(lambda leaf: leaf[index], nest)


def concatenate(nests: list[Nest]) -> Nest:
    """Joins nests of one structure along their first axis."""
    return tree.map_structure(lambda *leaves: np.concatenate(leaves), *nests)


def shapes(nest: Nest) -> str:
    """Describes the shape of one row of `nest`."""
    return str(tree.map_structure(lambda leaf: leaf.shape[1:], nest))


def _observations(values: Any) -> Nest:
    if isinstance(values, dict):
        return {key: _observations(part) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_observations(part) for part in values)
    return _numbers(values, "observations")


def _numbers(values: Any, field: str, float_type: type = np.float32) -> np.ndarray:
    """Returns `values` as a finite array with one row for each step."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"its {field} differ in shape from step to step") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0 or 0 in array.shape[1:]:
        raise UserError(f"its {field} are not an array of numbers with one row for each step")
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            array = array.astype(float_type, copy=False)
        if not np.isfinite(array).all():
            step = np.argwhere(~np.isfinite(array))[0, 0]
            raise UserError(f"its {field} hold NaN or infinity at step {step}")
    return array
