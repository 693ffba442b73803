"""How an agent comes by the description of its actor: from its settings, or as it was stored."""

from typing import Any

from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import ActorBuilder


def task_features(
    time_step_spec: TimeStep,
    action_spec: Any,
    demonstrations: Demonstrations | None,
    features: TaskFeatures | None,
    stored: ActorConfig | None = None,
) -> TaskFeatures:
    """Returns the stored features, or else those given, or else decides them."""
    if stored is not None:
        return stored.features
    return features or TaskFeatures.of(time_step_spec.observation, action_spec, demonstrations)


def actor_builder(
    stored: ActorConfig | None, features: TaskFeatures, **fields: Any
) -> ActorBuilder:
    """Returns the builder of an `ActorConfig` with those fields.

    A `stored` description takes their place. They then supply only the user's own code, which a
    description names and does not hold.
    """
    if stored is not None:
        return ActorBuilder(stored.with_own_parts(**fields))
    return ActorBuilder(ActorConfig(features, **fields))
