"""A plain function as a `PyPolicy`."""

from collections.abc import Callable
from typing import Any

from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep, time_step_spec


class FunctionPolicy(PyPolicy):
    """A policy without specs or policy state. If it has memory, the function keeps it.

    Args:
        function: Maps a batch of time steps to a batch of actions.
    """

    def __init__(self, function: Callable[[TimeStep], Any]) -> None:
        super().__init__(time_step_spec(), action_spec=())
        self._function = function

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(self._function(time_step), policy_state)
