"""Passes control from a policy to an expert when the policy's alarm goes off."""

from collections.abc import Callable
from typing import Any

import gymnasium

from tfgail.data.recording import Demonstrator


class HandOver:
    """Gives the two demonstrators that `data.corrections.corrections` takes.

    The policy's action for an observation that raises the alarm is never taken. Once the expert has
    handed back, the novelty must fall below 1 before it can raise another.

    Args:
        policy: The policy.
        novelty: Returns the novelty of the last observation that it was given.
        expert: Returns None to leave a step to the policy.
        call_person: If the expert is a person, makes the environment wait for them. A person can
            also take over unasked. Any other expert acts only from an alarm until it returns None.
    """

    def __init__(
        self,
        policy: Demonstrator,
        novelty: Callable[[], float],
        expert: Demonstrator,
        call_person: Callable[[], None] | None = None,
    ) -> None:
        self._policy, self._novelty = policy, novelty
        self._expert, self._call_person = expert, call_person
        self._action: Any = None

    def policy(self, _: gymnasium.Env) -> Callable[[Any], Any]:
        """Takes the action that the policy gave when `supervisor` checked the observation."""
        return lambda _: self._action

    def supervisor(self, env: gymnasium.Env) -> Callable[[Any], Any]:
        ask, act = self._expert(env), self._policy(env)
        is_armed, has_control = True, False

        def supervise(observation: Any) -> Any:
            nonlocal act, is_armed, has_control
            if (has_control or self._call_person) and (answer := ask(observation)) is not None:
                has_control = True
                return answer
            if has_control:  # The policy must not go on with a plan from before the correction.
                act, is_armed, has_control = self._policy(env), False, False
            self._action = act(observation)
            was_armed, is_armed = is_armed, self._novelty() <= 1
            if is_armed or not was_armed:
                return None
            if self._call_person:
                self._call_person()
            has_control = (answer := ask(observation)) is not None
            return answer

        return supervise
