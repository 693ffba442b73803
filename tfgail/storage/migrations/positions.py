"""The migration of what the 0.1.0 releases stored by position, and not by name.

Both stored a Keras optimiser's slots so. The first also did with its candidates and its exports.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfgail.storage import names, tracking
from tfgail.storage.migrations import checkpoint_1

# The order of the transformer's parts.
_TRANSFORMER = ("_senses", "_actions", "_transformer")
# An agent may have these variables where the policy that it starts from does not.
_EXPLORATION = ("log_std", "epsilon")


def policy_names(agent: Any) -> list[str]:
    """Returns the names of `policy_variables` in the order in which their values were stored."""
    name_of = {id(variable): name for name, variable in names.policy_variables(agent).items()}
    module = next((x for _, x in tracking.walk(agent.policy) if hasattr(x, "stored_parts")), None)
    ordered = _view(module).variables if module else agent.policy.variables()
    return [name_of[id(x)] for x in ordered if id(x) in name_of]


def exported_variables(agent: Any, stored: Sequence[tf.Variable]) -> dict[str, tf.Variable]:
    """Names an export's variables as the agent's policy does, or returns {} if they are others."""
    own, keys = names.policy_variables(agent), policy_names(agent)
    if [own[key].name for key in keys] != [variable.name for variable in stored]:
        keys = [key for key in keys if not own[key].name.startswith(_EXPLORATION)]
        stored = [x for x in stored if not x.name.startswith(_EXPLORATION)]
    return dict(zip(keys, stored, strict=True)) if len(keys) == len(stored) else {}


def earlier_places(
    owners: Sequence[Any], given: Sequence[tf.Variable], ordered: Sequence[tf.Variable]
) -> list[int]:
    """Returns the index in `ordered` of the variable that had each of an optimiser's positions.

    Args:
        owners: The modules that hold the variables.
        given: The variables, in their owners' own order.
        ordered: The same, in today's order of the slots.
    """
    listed = [x for owner in owners if hasattr(owner, "stored_parts") for x in _variables_of(owner)]
    index_of = {id(variable): index for index, variable in enumerate(ordered)}
    return [index_of[id(variable)] for variable in names.in_order_of(listed, given)]


def _variables_of(module: Any) -> list[tf.Variable]:
    view = _view(module)
    parts = [getattr(view, name) for name in _TRANSFORMER if hasattr(view, name)] or [view]
    return [variable for part in parts for variable in part.variables]


def _view(module: Any) -> tf.Module:
    return checkpoint_1.view(names.flat_parts(module))
