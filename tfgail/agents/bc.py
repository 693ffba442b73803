"""Behavioural cloning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import ActorAgent
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations, require_actions
from tfgail.core.errors import check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import head_for
from tfgail.ops.moments import weighted_mean


class BCLossInfo(NamedTuple):
    """`action_error` is the greedy action's mean squared error, or its share of wrong choices."""

    action_error: tf.Tensor


class BCAgent(ActorAgent):
    """Maximises the likelihood of the expert's actions.

    `train` takes one gradient step on a `Trajectory` of shape [B] or [B, T]. The loss is the
    weighted mean, over real steps, of the negative log-likelihood.

    Args:
        time_step_spec: The environment's.
        action_spec: One discrete or continuous array.
        demonstrations: Fix the statistics that standardise observations. Without them, the
            statistics follow the batches that `train` is given.
        actor_layers: The widths of the hidden layers.
        learning_rate: Where the default optimiser, Adam, starts. It falls to a half after 2,000
            steps, a third after 4,000, and so on.
        optimizer: Replaces the default.
        gradient_clipping: The greatest joint norm of the gradients, or None.
        train_step_counter: Counts calls of `train`; by default the agent's own.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        actor_layers: Sequence[int] = (64, 64),
        learning_rate: float = 3e-3,
        optimizer: Any = None,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_numbers(0, learning_rate=learning_rate)
        check_limits(gradient_clipping=gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        if demonstrations is not None:
            require_actions(demonstrations)
        actor = Actor(Encoder(time_step_spec.observation), head_for(action_spec, 0.5), actor_layers)
        variables = actor.trainable_variables
        schedule = tf.keras.optimizers.schedules.InverseTimeDecay(learning_rate, 2000, 1.0)
        self._descent = Descent(optimizer or adam(schedule), variables, gradient_clipping)
        self._update = compiled(self._step)
        super().__init__(
            time_step_spec,
            action_spec,
            [actor],
            collect_policy=None,
            demonstrations=demonstrations,
            train_step_counter=train_step_counter,
        )

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        loss_info = self._update(experience, weights)
        self.train_step_counter.assign_add(1)
        return loss_info

    def _step(self, experience: Trajectory, weights: Any) -> LossInfo:
        if self._expert is None:
            counted = common.frame_weights(experience.step_type, weights)
            self._actor.encoder.update(experience.observation, tf.reshape(counted, [-1]))

        def objective() -> tuple[tf.Tensor, LossInfo]:
            loss_info = self._loss(experience, weights)
            return loss_info.loss, loss_info

        return self._descent.step(objective)

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        weights = tf.reshape(common.frame_weights(experience.step_type, weights), [-1])
        head, output = self._actor.head, self._actor(experience.observation)
        miss = head.as_taken(head.mode(output)) - head.as_taken(experience.action)
        errors = tf.square(miss) if specs.is_continuous(self.action_spec) else tf.sign(tf.abs(miss))
        return LossInfo(
            weighted_mean(-head.log_prob(output, experience.action), weights),
            BCLossInfo(weighted_mean(tf.reduce_mean(errors, -1), weights)),
        )
