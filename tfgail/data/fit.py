"""Checks demonstrations against a task, and brings them to its shapes, types and bounds."""

import dataclasses
from typing import Any

import numpy as np
import tree

from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, require_actions
from tfgail.core.episode import Episode, no_actions, shapes
from tfgail.core.errors import UserError, notice


class MisfitError(UserError):
    """The demonstrations belong to another task."""


def fit(
    demonstrations: Demonstrations,
    observation_spec: Any,
    action_spec: Any,
    time_limit: int | None = None,
) -> Demonstrations:
    """Returns demonstrations that match the specs. Fitting them again changes and says nothing.

    Without an `action_spec`, the actions are dropped unread.
    """
    if not isinstance(demonstrations, Demonstrations):
        raise UserError(
            "demonstrations must be what tfgail.load_demonstrations returns, "
            f"not {type(demonstrations).__name__}."
        )
    if action_spec is not None:
        require_actions(demonstrations)
    episodes = [
        dataclasses.replace(
            episode,
            observations=_observations(episode.observations, observation_spec),
            actions=_actions(episode.actions, action_spec, index),
        )
        for index, episode in enumerate(demonstrations.episodes)
    ]
    if action_spec is not None and specs.is_continuous(action_spec):
        episodes = _clip_actions(episodes, action_spec)
    return Demonstrations(_mark_time_limits(episodes, time_limit))


def _same_shape(array: np.ndarray, spec: Any) -> bool:
    """Whether the shapes agree once axes of size 1 are set aside."""
    return [n for n in array.shape[1:] if n != 1] == [n for n in spec.shape if n != 1]


def _misfit(field: str, values: Any, spec: Any) -> MisfitError:
    wanted = tree.map_structure(lambda leaf: tuple(leaf.shape), spec)
    return MisfitError(
        f"The demonstrations do not fit the environment: their {field} have shape "
        f"{shapes(values)}, and the environment's have shape {wanted}. "
        "Use the environment that they were recorded on (--env)."
    )


def _observations(values: Any, spec: Any) -> Any:
    if isinstance(spec, tuple) and isinstance(values, np.ndarray) and values.ndim == 2:
        values = tuple(values.T) if values.shape[1] == len(spec) else values
    found, wanted = tree.flatten_with_path(values), tree.flatten_with_path(spec)
    if [path for path, _ in found] != [path for path, _ in wanted]:
        raise _misfit("observations", values, spec)
    leaves = []
    for (_, array), (_, leaf) in zip(found, wanted, strict=True):
        if not _same_shape(array, leaf):
            raise _misfit("observations", values, spec)
        converted = array.reshape(-1, *leaf.shape).astype(specs.numpy_dtype(leaf), copy=False)
        if not specs.is_continuous(leaf) and (converted.ravel() != array.ravel()).any():
            raise MisfitError(
                f"The environment's observations are whole numbers of type {converted.dtype}, "
                "and the demonstrations' are not. Record them before any scaling."
            )
        leaves.append(converted)
    return tree.unflatten_as(spec, leaves)


def _actions(actions: np.ndarray, spec: Any, episode: int) -> np.ndarray:
    if spec is None:
        return no_actions(len(actions))
    if tree.is_nested(spec):
        raise _misfit("actions", actions, spec)
    low, high = specs.bounds(spec)
    discrete = not specs.is_continuous(spec)
    if discrete and low.size == 1 and _is_one_hot(actions, high.item() - low.item() + 1):
        actions = actions.argmax(1) + low.item()
    if not _same_shape(actions, spec):
        raise _misfit("actions", actions, spec)
    actions = actions.reshape(-1, *spec.shape)
    if not discrete:
        return actions.astype(np.float32, copy=False)
    wrong = (actions < low) | (actions > high) | (actions != np.round(actions))
    if wrong.any():
        step = np.argwhere(wrong)[0, 0]
        raise MisfitError(
            f"The demonstrations do not fit the environment: in episode {episode}, the action at "
            f"step {step} is {actions[step]}, and the environment's actions are whole numbers "
            f"from {low.astype(int)} to {high.astype(int)}. "
            "Use the environment that they were recorded on (--env)."
        )
    return actions.astype(np.int64)


def _is_one_hot(actions: np.ndarray, classes: float) -> bool:
    shaped = classes > 1 and actions.shape[1:] == (classes,)
    return bool(shaped and np.isin(actions, (0, 1)).all() and (actions.sum(1) == 1).all())


def _clip_actions(episodes: list[Episode], spec: Any) -> list[Episode]:
    """Clips as the environment does; a discriminator could win on the excess alone."""
    low, high = (bound.astype(np.float32) for bound in specs.bounds(spec))
    actions = np.concatenate([episode.actions for episode in episodes])
    outside = (actions < low) | (actions > high)
    if not outside.any():
        return episodes
    notice(
        f"{outside.sum():,} of the expert's {outside.size:,} action values ({outside.mean():.0%}) "
        "lie outside the environment's bounds and were clipped."
    )
    return [dataclasses.replace(e, actions=e.actions.clip(low, high)) for e in episodes]


def _mark_time_limits(episodes: list[Episode], time_limit: int | None) -> list[Episode]:
    """Many formats have one flag for both kinds of end; the episode's length tells them apart.

    The limit is the environment's. Where no episode is marked truncated, the recorder's own limit
    shows too: several episodes share the greatest length, and it is a round number.
    """
    limits = {time_limit}
    lengths = [len(episode) for episode in episodes]
    longest = max(lengths)
    if lengths.count(longest) > 1 and longest % 50 == 0 and not any(e.truncated for e in episodes):
        limits.add(longest)
    mislabelled = {episode for episode in episodes if episode.terminated and len(episode) in limits}
    if mislabelled:
        notice(
            f"{len(mislabelled)} of {len(episodes)} episodes are marked terminal after exactly "
            f"{max(map(len, mislabelled))} steps. That is read as a time limit."
        )
    return [
        dataclasses.replace(e, terminated=False, truncated=True) if e in mislabelled else e
        for e in episodes
    ]
