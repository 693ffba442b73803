"""Compares a policy's actions with recorded ones, and with the best constant action."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tree
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import angles, specs
from tfgail.core.demonstrations import Demonstrations, column, metadata_of
from tfgail.core.ends import MID
from tfgail.core.episode import each, leaves, rows
from tfgail.evaluation.replay import relabel
from tfgail.export.served import ServedPolicy
from tfgail.policies.function_policy import FunctionPolicy

_BYTES_PER_CALL = 20_000_000
_EPISODES_PER_BATCH = 64


def action_errors(
    policy: ServedPolicy, demonstrations: Demonstrations, action_spec: Any, action_names: Any
) -> dict[str, Any]:
    """Returns what `tfgail eval --demos` reports.

    An error is the mean squared error of a continuous number, or the fraction of wrong choices.
    `action_error` is their mean over the action's numbers, as `held_out_error` is. The constant is
    each number's mean, or its commonest class, in these demonstrations.

    Args:
        policy: The policy, which has been checked against the specs.
        demonstrations: The recorded episodes, conformed to those specs.
        action_spec: The array spec of an action.
        action_names: The word for each class, as `Demonstrations.action_names` has them.
    """
    batches = zip(*_predictions(policy, demonstrations), strict=True)
    dimensions, metadata = [], metadata_of(demonstrations)
    turning = {
        (angles.leaf_of(x, action_spec), x.element): x
        for x in angles.angles_of(metadata.angles, "actions")
    }
    for index, ((path, spec), parts) in enumerate(
        zip(tree.flatten_with_path(action_spec), batches, strict=True)
    ):
        key = "/".join(map(str, path))
        words = action_names.get(key) if isinstance(action_names, dict) else action_names
        found, wanted = (
            x.reshape(len(x), -1)
            for x in (np.concatenate(parts), column(demonstrations, "actions", index))
        )
        for number in range(wanted.shape[1]):
            name = (key or "action") + (f"[{number}]" if spec.shape else "")
            if len(named := metadata.action_elements.get(key, ())) == wanted.shape[1] > 1:
                name = f"{key}/{named[number]}".lstrip("/")
            pair = found[:, number], wanted[:, number]
            if angle := turning.get((index, number)):
                recorded = angles.nearest(pair[1], angle.centre, angle.period)
                pair = angles.nearest(pair[0], recorded, angle.period), recorded
            errors = _continuous(*pair) if specs.is_continuous(spec) else _discrete(*pair, words)
            dimensions.append({"name": name, **errors})
    return {
        "episodes": len(demonstrations),
        "steps": demonstrations.num_steps,
        "action_error": float(np.mean([x["error"] for x in dimensions])),
        "constant_error": float(np.mean([x["constant_error"] for x in dimensions])),
        "dimensions": dimensions,
    }


def _continuous(found: np.ndarray, wanted: np.ndarray) -> dict[str, Any]:
    wanted = wanted.astype(np.float64)
    return {"error": float(np.square(found - wanted).mean()), "constant_error": float(wanted.var())}


def _discrete(found: np.ndarray, wanted: np.ndarray, words: Any) -> dict[str, Any]:
    values, counts = np.unique(wanted, return_counts=True)
    classes = [
        {
            "class": words[value] if words and 0 <= value < len(words) else int(value),
            "steps": int(count),
            "error": float(np.mean(found[wanted == value] != value)),
        }
        for value, count in zip(values, counts, strict=True)
    ]
    return {
        "error": float(np.mean(found != wanted)),
        "constant_error": float(1 - counts.max() / len(wanted)),
        "classes": classes,
    }


def _predictions(policy: ServedPolicy, demonstrations: Demonstrations) -> Iterator[list[Any]]:
    """Yields the leaves of the policy's actions, for successive ranges of the recorded steps."""
    episodes = demonstrations.episodes
    if "initial_state" in policy.signatures:  # A memory must see each episode's steps in order.
        for start in range(0, len(episodes), _EPISODES_PER_BATCH):
            batch = Demonstrations(episodes[start : start + _EPISODES_PER_BATCH])
            yield from (leaves(x.actions) for x in relabel(FunctionPolicy(policy), batch).episodes)
        return
    step_bytes = sum(array.nbytes // len(array) for array in leaves(episodes[0].observations))
    size = _BYTES_PER_CALL // step_bytes + 1
    for episode in episodes:
        for start in range(0, len(episode), size):
            stop = min(start + size, len(episode))
            observation = each(np.asarray, rows(episode.observations, slice(start, stop)))
            zeros = np.zeros(stop - start, np.float32)
            step_type = np.full(len(zeros), MID, np.int32)
            yield leaves(policy(TimeStep(step_type, zeros, zeros + 1, observation)))
