"""The environment's own reward."""

import tensorflow as tf

from tfgail.agents.rewards.base import Reward
from tfgail.core.transitions import Transitions


class TaskReward(Reward):
    """Pays what the environment pays.

    In a `RewardAgent`, it gives any of TF-Agents' agents a BC start, normalised rewards and the
    right treatment of time limits.

    Args:
        generator: The reinforcement learner that it pays.
        demonstrations: Are not read.
    """

    reads_task_reward = True

    def __call__(self, steps: Transitions, task_reward: tf.Tensor | None) -> tf.Tensor:
        """Returns `task_reward`."""
        return tf.cast(task_reward, tf.float32)
