"""Decides which action mask a run enforces."""

from typing import Any

import gymnasium
import numpy as np
import tree

from tfgail.assembly.agent_factory import takes_a_mask
from tfgail.config.settings import Settings
from tfgail.core.demonstrations import Demonstrations, has_actions
from tfgail.core.episode import concatenate, rows
from tfgail.core.errors import notice
from tfgail.data.findings import action_mask_finding
from tfgail.envs import action_mask
from tfgail.envs.guard import guarded


def mask_for(
    settings: Settings,
    observation_spec: Any,
    action_spec: Any,
    demonstrations: Demonstrations | None,
    env: gymnasium.Env | None = None,
) -> tuple[str | None, Any]:
    """Returns the key that was given or is evident, or None, and the action spec to go with it.

    Without an environment the spec was inferred, and gains the actions that only the mask shows.
    """
    key = settings.environment.action_mask
    if key is None:
        key = _evident(settings, observation_spec, action_spec, demonstrations, env)
    if key is None or key == action_mask.NO_MASK:
        return None, action_spec
    if env is None:
        action_spec = action_mask.widened(action_spec, key, observation_spec)
    action_mask.check_mask(key, observation_spec, action_spec)
    if demonstrations and (finding := action_mask_finding(demonstrations, key)):
        notice(finding)
    return key, action_spec


def _evident(
    settings: Settings,
    observation_spec: Any,
    action_spec: Any,
    demonstrations: Demonstrations | None,
    env: gymnasium.Env | None,
) -> str | None:
    keys = []
    for key in action_mask.mask_keys(observation_spec):
        spec = action_spec if env else action_mask.widened(action_spec, key, observation_spec)
        keys += [key] * (key in action_mask.possible_masks(observation_spec, spec))
    if not keys or not takes_a_mask(settings):
        return None
    if demonstrations is None:
        assert env is not None
        first = guarded(lambda: env.reset(seed=0)[0])
        observations, actions = tree.map_structure(lambda x: x[None], _arrays(first)), None
    else:
        # Only the masks are joined, since the rest may be video.
        outer = {name for name in observation_spec for key in keys if key.startswith(str(name))}
        episodes = demonstrations.episodes
        observations = concatenate(
            [rows({x: e.observations[x] for x in outer}, slice(len(e))) for e in episodes]
        )
        actions = (
            concatenate([e.actions for e in episodes]) if has_actions(demonstrations) else None
        )
    found = action_mask.evident_mask(keys, action_spec, observations, actions)
    if found:
        notice(
            f"The observation's {found!r} marks the legal actions, so the policy takes no other. "
            f"--action_mask {action_mask.NO_MASK} would make it a plain input."
        )
    return found


def _arrays(observation: Any) -> Any:
    """A list is one array, and not a nest of numbers."""
    if isinstance(observation, dict):
        return {key: _arrays(part) for key, part in observation.items()}
    return (
        tuple(map(_arrays, observation))
        if isinstance(observation, tuple)
        else np.asarray(observation)
    )
