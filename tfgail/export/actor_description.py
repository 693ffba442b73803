"""What an export says about its network, from which another run can start."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy

from tfgail.export.task_description import without_folders
from tfgail.networks.action_queue import ActionQueue
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.drawing import Drawing
from tfgail.networks.residual import Residual
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.sequence_policy import SequencePolicy


def actor_config_of(policy: TFPolicy) -> ActorConfig | None:
    """Returns the description of the policy's actor, or None if it has none of tfgail's."""
    holder = policy.planner if isinstance(policy, SequencePolicy) else policy
    is_ours = isinstance(policy, ActingPolicy | SequencePolicy)
    return holder.actor.config if is_ours and holder and holder.actor else None


def describe_network(policy: TFPolicy, variables: Sequence[tf.Variable]) -> dict[str, Any]:
    """Returns the entries of tfgail.json. They name none of the user's code, and no folder.

    Args:
        policy: The policy that is exported.
        variables: The SavedModel's `model_variables`.
    """
    config, parts = actor_config_of(policy), policy.submodules
    index_of = {id(variable): index for index, variable in enumerate(variables)}

    def place_of(kind: type[tf.Module]) -> int | None:
        found = (index_of.get(id(x.variables[0])) for x in parts if isinstance(x, kind))
        return next(found, None)

    return {
        "actor": config and _public(config.to_json()),
        "has_residual": any(isinstance(part, Residual) for part in parts),
        "queue_variable": place_of(ActionQueue),
        "drawing_variable": place_of(Drawing),
    }


def _public(stored: Any) -> Any:
    if isinstance(stored, dict) and ":" in stored.get("part", ""):
        return {"part": "user:own", "options": {}}
    if isinstance(stored, dict):
        return {key: x if key == "features" else _public(x) for key, x in stored.items()}
    return without_folders(stored) if isinstance(stored, str) else stored
