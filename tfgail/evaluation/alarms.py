"""Notes when an export's alarm goes off in each episode, and how that coincides with failures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core.ends import LAST


class AlarmWatch(PyPolicy):
    """Plays one batch of episodes as `policy` does, and notes each row's first alarm.

    An alarm after the task has succeeded is not noted, since there is nothing left to warn of.

    Args:
        policy: The policy that acts.
        novelty: Returns the novelty of each row of its last time step.
        successes: Returns whether each row's episode has succeeded so far.
        size: The number of rows.

    Attributes:
        steps: The step of each row's first alarm, from 0, or None.
    """

    def __init__(
        self,
        policy: PyPolicy,
        novelty: Callable[[], np.ndarray],
        successes: Callable[[], Sequence[bool | None]],
        size: int,
    ) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, policy.policy_state_spec)
        self._policy, self._novelty, self._successes = policy, novelty, successes
        self._is_watched, self._time = np.ones(size, bool), 0
        self.steps: list[int | None] = [None] * size

    def _get_initial_state(self, batch_size: int) -> Any:
        return self._policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._policy.action(time_step, policy_state)
        self._is_watched &= time_step.step_type != LAST
        if len(rows := np.flatnonzero(self._is_watched & (self._novelty() > 1))):
            successes = self._successes()
            self._is_watched[rows] = False
            for row in rows:
                self.steps[row] = None if successes[row] else self._time
        self._time += 1
        return step


def alarm_statistics(
    steps: Sequence[int | None], successes: Sequence[bool] | None, returns: np.ndarray
) -> dict[str, Any]:
    """Returns the "alarms" entry of `summary.json` and `tfgail eval`. What is undefined is None."""
    alarmed = np.array([step is not None for step in steps])
    found = {
        "episodes": int(alarmed.sum()),
        "median_step": _statistic(np.median, [step for step in steps if step is not None]),
        "return_with": _statistic(np.mean, returns[alarmed]),
        "return_without": _statistic(np.mean, returns[~alarmed]),
        **dict.fromkeys(("failures", "in_failures", "in_successes", "balanced_accuracy")),
    }
    if successes is None:
        return found
    won = np.array(successes, bool)
    found |= {"failures": int((~won).sum())}
    found |= {"in_failures": int(alarmed[~won].sum()), "in_successes": int(alarmed[won].sum())}
    if won.any() and not won.all():
        found["balanced_accuracy"] = float(alarmed[~won].mean() + 1 - alarmed[won].mean()) / 2
    return found


def _statistic(function: Callable[[Any], Any], values: Any) -> float | None:
    return float(function(values)) if len(values) else None
