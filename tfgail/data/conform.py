"""Checks demonstrations against a task, and brings them to its shapes, types and bounds."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, metadata_of, require_actions, with_episodes
from tfgail.core.episode import Episode, concatenate, leaves, no_actions, shapes
from tfgail.core.errors import UserError, notice
from tfgail.core.frames import Frames, layout_by_shape
from tfgail.core.pixels import channels_last_shape, from_channels_last, to_channels_last
from tfgail.data.action_types import is_one_hot
from tfgail.data.terminations import relabel_time_limits

# The specs that each result was fitted to, so that a run and its agents do the work once.
_FITTED: weakref.WeakKeyDictionary[Demonstrations, list[Any]] = weakref.WeakKeyDictionary()
# An expert that is logged before clipping has up to 60% of one number's values outside the bounds,
# by about their width. Other units put nearly all outside, or a good part many widths away.
_NEARLY_ALL, _GOOD_PART, _FAR_WIDTHS, _MIN_VALUES = 0.85, 0.25, 5, 10


class SpecMismatchError(UserError):
    """The demonstrations belong to another task."""


class _ShapeError(Exception):
    pass


def conform_to_specs(
    demonstrations: Demonstrations,
    observation_spec: Any,
    action_spec: Any,
    time_limit: int | None = None,
    *,
    in_bounds: bool = True,
    clips_all: bool = False,
) -> Demonstrations:
    """Returns demonstrations that match the specs. Fitting them again changes and says nothing.

    Without an `action_spec`, the actions are dropped unread. Without `in_bounds`, actions outside
    the bounds are neither clipped nor refused. With `clips_all`, they are clipped even where so
    many are outside that they must be in other units.
    """
    if not isinstance(demonstrations, Demonstrations):
        raise UserError(
            "demonstrations must be what tfgail.load_demonstrations returns, "
            f"not {type(demonstrations).__name__}."
        )
    if action_spec is not None:
        require_actions(demonstrations)
    target = _described((observation_spec, action_spec))
    if _FITTED.get(demonstrations) == target:
        return relabel_time_limits(demonstrations, time_limit)
    actions = functools.partial(_actions, in_bounds=in_bounds)
    layouts = {tuple(x[0]): x[2] for x in metadata_of(demonstrations).images.values() if x[1:]}
    observations = functools.partial(_observations, layouts=layouts)
    episodes = [
        dataclasses.replace(
            episode,
            observations=_each_part("observations", observations, episode, observation_spec, index),
            actions=no_actions(len(episode))
            if action_spec is None
            else _each_part("actions", actions, episode, action_spec, index),
        )
        for index, episode in enumerate(demonstrations.episodes)
    ]
    if not in_bounds:
        return with_episodes(demonstrations, episodes)
    if action_spec is not None:
        episodes = _clip_actions(episodes, action_spec, clips_all)
    fitted = relabel_time_limits(with_episodes(demonstrations, episodes), time_limit)
    _FITTED[fitted] = target
    return fitted


def _described(nest: Any) -> list[Any]:
    """Returns a value that is equal for array specs and the tensor specs made from them."""
    return [
        (path, specs.numpy_dtype(spec), tuple(spec.shape), np.array(specs.bounds(spec)).tobytes())
        for path, spec in tree.flatten_with_path(nest)
        if spec is not None
    ]


def _same_shape(array: np.ndarray, spec: Any) -> bool:
    """Returns whether the shapes agree once axes of size 1 are set aside."""
    return [n for n in array.shape[1:] if n != 1] == [n for n in spec.shape if n != 1]


def _each_part(
    field: str, convert: Callable[..., Any], episode: Episode, spec: Any, index: int
) -> Any:
    """Converts each array by its spec. Keys that the spec lacks are left out."""
    values = getattr(episode, field)
    try:
        return _walk(convert, values, spec, index)
    except _ShapeError:
        wanted = shapes(tree.map_structure(_empty, spec))
        raise SpecMismatchError(
            f"The demonstrations do not fit the environment: their {field} have "
            f"shape {shapes(values)}, and the environment's have shape {wanted}. "
            "Use the environment that they were recorded on (--env)."
        ) from None


def _empty(spec: Any) -> np.ndarray:
    return np.empty((0, *spec.shape), specs.numpy_dtype(spec))


def _walk(convert: Callable[..., Any], values: Any, spec: Any, episode: int) -> Any:
    if isinstance(spec, Mapping):
        if not isinstance(values, dict) or not spec.keys() <= values.keys():
            raise _ShapeError
        return {key: _walk(convert, values[key], part, episode) for key, part in spec.items()}
    if isinstance(spec, tuple):
        if isinstance(values, np.ndarray) and values.shape[1:] == (len(spec),):
            values = tuple(values.T)
        if not isinstance(values, tuple) or len(values) != len(spec):
            raise _ShapeError
        return tuple(_walk(convert, *pair, episode) for pair in zip(values, spec, strict=True))
    if isinstance(values, dict | tuple):
        if len(leaves(values)) > 1:
            raise _ShapeError
        (values,) = leaves(values)
    return convert(values, spec, episode)


def _relaid(rows: np.ndarray, shape: tuple[int, ...], layouts: Mapping[Any, str]) -> np.ndarray:
    """Returns images in the layout of `shape`. `layouts` holds those recorded, by their shape."""
    layout = layouts.get(shape) or layout_by_shape(shape)
    if layout is None:
        raise _ShapeError
    wanted = channels_last_shape(shape, layout)
    if rows.shape[1:] != wanted and (own := layouts.get(rows.shape[1:])):
        rows = to_channels_last(rows, own)
    if rows.shape[1:] != wanted:
        raise _ShapeError
    return from_channels_last(shape, layout)(rows)


def _observations(array: Any, spec: Any, episode: int, *, layouts: Mapping[Any, str]) -> Any:
    dtype, shape = specs.numpy_dtype(spec), tuple(spec.shape)
    if array.shape[1:] == shape and array.dtype == dtype:
        return array
    if object in (array.dtype, dtype):
        raise _ShapeError

    def converted(rows: np.ndarray) -> np.ndarray:
        # The loader moves an image's channels last, and the spec may have them elsewhere.
        shaped = rows if _same_shape(rows, spec) else _relaid(rows, shape, layouts)
        shaped = shaped.reshape(-1, *shape)
        typed = shaped.astype(dtype, copy=False)
        if not specs.is_continuous(spec) and (typed != shaped).any():
            raise SpecMismatchError(
                f"The environment's observations are whole numbers of type {dtype}, "
                "and the demonstrations' are not. Record them before any scaling."
            )
        return typed

    if not isinstance(array, Frames):
        return converted(array)
    converted(
        np.asarray(array[:1])
    )  # A mismatch is refused now, and not in the middle of training.
    return array.map(converted)


def _actions(actions: np.ndarray, spec: Any, episode: int, *, in_bounds: bool) -> np.ndarray:
    low, high = specs.bounds(spec)
    discrete = not specs.is_continuous(spec)
    if discrete and low.size == 1 and is_one_hot(actions, high.item() - low.item() + 1):
        actions = actions.argmax(1) + low.item()
    if not _same_shape(actions, spec):
        raise _ShapeError
    actions = actions.reshape(-1, *spec.shape)
    if not discrete:
        return actions.astype(np.float32, copy=False)
    wrong = in_bounds & ((actions < low) | (actions > high)) | (actions != np.round(actions))
    if wrong.any():
        step = np.argwhere(wrong)[0, 0]
        raise SpecMismatchError(
            f"The demonstrations do not fit the environment: in episode {episode}, the action at "
            f"step {step} is {actions[step]}, and the environment's actions are whole numbers "
            f"from {low.astype(int)} to {high.astype(int)}. "
            "Use the environment that they were recorded on (--env)."
        )
    return actions.astype(np.int64)


def _clip_actions(episodes: list[Episode], spec: Any, clips_all: bool) -> list[Episode]:
    """Clips as the environment does; a discriminator could win on the excess alone."""
    bounds = [[b.astype(np.float32) for b in specs.bounds(part)] for part in tree.flatten(spec)]
    columns = leaves(concatenate([episode.actions for episode in episodes]))
    outside = sum(((x < b[0]) | (x > b[1])).sum() for x, b in zip(columns, bounds, strict=True))
    if not outside:
        return episodes
    for column, (low, high) in () if clips_all else zip(columns, bounds, strict=True):
        _check_units(column, low, high)
    total = sum(column.size for column in columns)
    notice(
        f"{outside:,} of the expert's {total:,} action values ({outside / total:.0%}) "
        "lie outside the environment's bounds and were clipped."
    )

    def clipped(actions: Any) -> Any:
        pairs = zip(leaves(actions), bounds, strict=True)
        return tree.unflatten_as(actions, [x.clip(*b).astype(x.dtype) for x, b in pairs])

    return [dataclasses.replace(e, actions=clipped(e.actions)) for e in episodes]


def _check_units(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Refuses a number of the action that clipping would reduce to its sign, or to a constant."""
    values, low, high = actions.reshape(len(actions), -1), low.ravel(), high.ravel()
    width = np.where(np.isfinite(high - low), high - low, 0)
    excess = np.maximum(low - values, values - high)
    is_outside = excess > 0.01 * width  # Less is rounding.
    # Zero is zero in any unit, so a pause is no evidence.
    counted = np.maximum(((values != 0) | is_outside).sum(0), _MIN_VALUES)
    is_far = (excess > _FAR_WIDTHS * width) & (width > 0)
    is_wrong = (is_outside.sum(0) > _NEARLY_ALL * counted) | (is_far.sum(0) > _GOOD_PART * counted)
    if is_wrong.any():
        index = int(is_wrong.argmax())
        raise SpecMismatchError(
            f"The demonstrations' actions seem to be in other units than the environment's: number "
            f"{index} runs from {values[:, index].min():.4g} to {values[:, index].max():.4g}, and "
            f"{is_outside[:, index].mean():.0%} of its values lie outside the bounds "
            f"{low[index]:.4g} to {high[index]:.4g}. Rescale them, or give the environment their "
            "range with gymnasium.wrappers.RescaleAction. If it did clip them so, set "
            "tfgail.train.clip_actions = True."
        )
