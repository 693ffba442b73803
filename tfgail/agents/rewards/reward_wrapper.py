"""A learned reward, as an environment."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.environments.wrappers import PyEnvironmentBaseWrapper
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Transition

from tfgail.agents.rewards.agent import RewardAgent
from tfgail.core.errors import UserError


class LearnedRewardWrapper(PyEnvironmentBaseWrapper):
    """An environment that pays an agent's current reward in place of its own.

    Args:
        env: The `PyEnvironment` to wrap, batched or not.
        agent: The `GAILAgent`, `AIRLAgent` or other `RewardAgent` whose reward it pays.
    """

    def __init__(self, env: PyEnvironment, agent: RewardAgent) -> None:
        if not isinstance(agent, RewardAgent):
            raise UserError(
                f"The learned reward comes from a GAILAgent or AIRLAgent, not {agent!r}."
            )
        super().__init__(env)
        self._rewards = tf.function(agent.rewards, autograph=False)

    def _step(self, action: Any) -> TimeStep:
        # A copy, since an environment may write its next observation over this one.
        before = tf.nest.map_structure(np.array, self.current_time_step())
        after = self._env.step(action)
        taken = tf.nest.map_structure(
            lambda s, x: np.asarray(x, s.dtype), self.action_spec(), action
        )
        step = tf.nest.map_structure(
            tf.convert_to_tensor, Transition(before, PolicyStep(taken), after)
        )
        return after._replace(reward=np.asarray(self._rewards(step)))
