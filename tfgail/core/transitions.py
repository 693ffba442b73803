"""Steps without their rewards: all that an imitation learner may see."""

from typing import Any, NamedTuple


class Transitions(NamedTuple):
    """Arrays or tensors with the same leading axes. There is no reward field, on purpose."""

    observation: Any
    action: Any
    terminated: Any
    next_observation: Any = ()
