"""One recorded episode, and helpers for nests of arrays."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree

from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.core.frames import Frames

# An array, or a dict or tuple of them.
Nest = Any


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    """T steps of a demonstration.

    Observations and actions are each an array, or a dict or tuple of arrays. Observations may
    include text. Each argument is also an attribute.

    Args:
        observations: T or T + 1 rows. The extra row is the observation after the last action.
        actions: T rows. If they were not recorded, give None; they then have no columns, and T
            is the number of rewards, or else of observations.
        rewards: T numbers, or None. They are reported and never learned from.
        terminated: Whether the task itself ended, so that nothing can follow.
        truncated: Whether a time limit or the recorder ended an episode that could have gone on.
            With neither flag, the recording stops in the middle of the episode.
        stride: The number of environment steps from one row to the next. It is above 1 if the
            episode was subsampled.
        weight: The sampling weight of each of its steps, relative to those of other episodes.
        success: Whether the recording says that the task was done, or None if it does not say.
        name: What the recording calls the episode, such as "demo_4", or None.
        end_is_marked: False if the source has no flag at this end, so that `truncated` is only the
            reader's assumption.

    Raises:
        UserError: The arrays differ in length, or hold NaN or infinity.
    """

    observations: Nest
    actions: Nest
    _: dataclasses.KW_ONLY
    rewards: np.ndarray | None = None
    terminated: bool = False
    truncated: bool = False
    stride: int = 1
    weight: float = 1.0
    success: bool | None = None
    name: str | None = None
    end_is_marked: bool = True

    def __post_init__(self) -> None:
        if self.stride != 1 or self.weight != 1:
            check_integers(1, stride=self.stride)
            check_numbers(1e-12, weight=self.weight)
        observations = _checked(self.observations, "observations", _observation)
        if self.actions is None:
            counted = leaves(observations)[0] if self.rewards is None else self.rewards
            actions = no_actions(len(counted))
        else:
            actions = _checked(self.actions, "actions", _action)
        steps, *others = sorted({len(leaf) for leaf in leaves(actions)}) or [0]
        if others:
            raise UserError(f"some parts of its actions have {steps} steps, and some {others[0]}")
        if not steps:
            raise UserError("it has no steps")

        counts = {len(leaf) for leaf in leaves(observations)}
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
            success=None if self.success is None else bool(self.success),
            _steps=steps,
        )

    def __len__(self) -> int:
        return self.__dict__["_steps"]


def duration(episode: Episode) -> int:
    """Returns the number of environment steps that the episode spans, to within its stride."""
    return len(episode) * episode.stride


def has_final(episode: Episode) -> bool:
    """Returns whether the observation after the last action was recorded."""
    return len(leaves(episode.observations)[0]) > len(episode)


def no_actions(steps: int) -> np.ndarray:
    """Returns the placeholder for actions that were not recorded: an array with no columns."""
    return np.zeros((steps, 0), np.float32)


def leaves(nest: Nest) -> list[Any]:
    """Returns a nest's arrays, in the order of `tree.flatten`."""
    return tree.flatten(nest) if isinstance(nest, dict | tuple) else [nest]


def each(function: Callable[[Any], Any], nest: Nest) -> Nest:
    """Applies `function` to each array of a nest, and skips `tree` for a single array."""
    return tree.map_structure(function, nest) if isinstance(nest, dict | tuple) else function(nest)


def rows(nest: Nest, index: Any) -> Nest:
    """Indexes every array of `nest` along its first axis."""
    return each(lambda leaf: leaf[index], nest)


def concatenate(nests: list[Nest]) -> Nest:
    """Joins nests of one structure along their first axis."""
    columns = zip(*map(leaves, nests), strict=True)
    return tree.unflatten_as(nests[0], [np.concatenate(column) for column in columns])


def shapes(nest: Nest) -> str:
    """Describes the shape of one row of `nest`."""
    if isinstance(nest, dict):
        return (
            "{" + ", ".join(f"{key!r}: {shapes(nest[key])}" for key in sorted(nest, key=str)) + "}"
        )
    if isinstance(nest, tuple):
        return f"({', '.join(map(shapes, nest))})"
    return "text" if nest.dtype == object else str(nest.shape[1:])


def _checked(values: Any, field: str, check: Callable[[Any, str], Any]) -> Nest:
    if isinstance(values, Mapping):
        return {key: _checked(part, f"{field}[{key!r}]", check) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_checked(part, f"{field}[{i}]", check) for i, part in enumerate(values))
    return check(values, field)


def _observation(values: Any, field: str) -> Any:
    if isinstance(values, Frames):
        return values
    is_list = isinstance(values, list) or getattr(values, "ndim", 0) == 1
    if is_list and len(values) and all(isinstance(value, str | bytes) for value in values):
        texts = {x: x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values}
        return np.array([texts[value] for value in values], object)
    return _numbers(values, field)


def _action(values: Any, field: str) -> np.ndarray:
    if getattr(values, "shape", ())[1:] == (0,):
        return no_actions(len(values))
    actions = _numbers(values, field)
    if actions.dtype == np.float32:
        return actions
    actions = actions.astype(np.int64, copy=False)
    return actions[:, 0] if actions.shape[1:] == (1,) else actions


def _numbers(values: Any, field: str, float_type: type = np.float32) -> np.ndarray:
    """Returns `values` as a finite array with one row for each step."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UserError(f"its {field} differ in shape from step to step") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0 or 0 in array.shape[1:]:
        raise UserError(f"its {field} are not an array of numbers with one row for each step")
    if array.dtype.kind == "f":
        if array.dtype != float_type:
            with np.errstate(over="ignore"):
                array = array.astype(float_type)
        if not np.isfinite(array).all():
            step = np.argwhere(~np.isfinite(array))[0, 0]
            raise UserError(f"its {field} hold NaN or infinity at step {step}")
    return array
