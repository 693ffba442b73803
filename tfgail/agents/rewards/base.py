"""The interface of a reward."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.transitions import Transitions
from tfgail.storage.names import Module


class Reward(Module):
    """Scores a generator's steps, for a `RewardAgent`.

    A subclass defines `__call__` and, if it learns, `update`. Both run inside a `tf.function`.
    They are given steps with any outer shape, which have an `observation`, an `action`, whether
    they `terminated` the episode and, on request, a `next_observation`.

    Args:
        generator: The reinforcement learner that it pays, which has the task's specs.
        demonstrations: The expert's episodes, or None.

    Attributes:
        reads_next_observation: Whether steps come with their next observation.
        reads_task_reward: Whether it is given the environment's reward. An imitation run refuses
            such a reward.
        observation_fn: Maps observations to the part of them that it reads, or is None.
        holds_last_state: Whether the state in which an episode ends counts as lasting for ever.
    """

    reads_next_observation = False
    reads_task_reward = False
    observation_fn: Callable[[Any], Any] | None = None
    holds_last_state = False

    def __init__(self, generator: TFAgent, demonstrations: Demonstrations | None) -> None:
        super().__init__()

    def __call__(self, steps: Transitions, task_reward: tf.Tensor | None) -> tf.Tensor:
        """Returns each step's reward. `task_reward` is None unless it `reads_task_reward`."""
        raise NotImplementedError

    def update(self, steps: Transitions, weights: tf.Tensor) -> LossInfo:
        """Learns from steps that it has just scored. Their `weights` are 0 on boundaries."""
        return self.loss(steps, weights)

    def loss(self, steps: Transitions, weights: tf.Tensor) -> LossInfo:
        """Returns its own loss and metrics, and changes nothing."""
        return LossInfo(tf.constant(0.0), ())

    def initial_variables(self) -> Mapping[str, Sequence[tf.Variable]]:
        """Returns the variables whose first value an argument of its agent gives; see `Traits`."""
        return {}

    def exports(self) -> Mapping[str, Callable[[Path], None]]:
        """Returns functions that each write a SavedModel, by its folder's name in a run folder."""
        return {}


RewardFactory = Callable[[TFAgent, Demonstrations | None], Reward]
