"""The policy of a network that emits actions itself."""

from typing import Any

from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep


class SequencePolicy(ActorPolicy):
    """TF-Agents' `ActorPolicy`, with the same arguments, and RT-1's protocol for training.

    The policy's state is the network's history. Each row's is cleared when its episode starts.
    """

    def set_actions(self, actions: Any) -> None:
        """Gives the network its targets for the next call; None takes them away."""
        self._actor_network.set_actions(actions)

    def get_actor_loss(self) -> Any:
        return self._actor_network.get_actor_loss()

    def get_aux_info(self) -> Any:
        """Empty if the network offers none."""
        return getattr(self._actor_network, "get_aux_info", dict)()

    def set_training(self, training: bool) -> None:
        self._training = training

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(
            *self._apply_actor_network(time_step.observation, time_step.step_type, policy_state)
        )
