"""Deep Q-learning (Mnih et al. 2015)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.descent import Descent, adam
from tfgail.agents.off_policy import Batch, Followed, OffPolicyAgent
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_integers, check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.off_policy_heads import QHead
from tfgail.ops.moments import weighted_mean
from tfgail.policies.actor_policy import ActorPolicy


class DQNLossInfo(NamedTuple):
    """`td_error` is [B], and sets the priorities of a prioritised replay."""

    td_loss: tf.Tensor
    td_error: tf.Tensor
    epsilon: tf.Tensor


class DQNAgent(OffPolicyAgent):
    """Learns the value of each of a few discrete actions.

    `train` takes one gradient step on a `Trajectory` of shape [B, n_step + 1]. A return stops at
    the end of its episode, and bootstraps there if that is a time limit.

    Args:
        time_step_spec: The environment's.
        action_spec: One discrete action.
        q_layers: The widths of the hidden layers.
        double: The network picks the next action and its copy values it (van Hasselt et al. 2016).
        dueling: Splits values into the state's value and advantages (Wang et al. 2016).
        n_step: Rewards summed before bootstrapping.
        initial_epsilon: The chance of a random action at first.
        final_epsilon: What it falls to, linearly.
        epsilon_decay_steps: How many calls of `train` that takes.
        target_update_tau: How far the target network moves to the network at each step.

    The other arguments mean what they do for `PPOAgent`. Cloning treats values as logits.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        q_layers: Sequence[int] = (64, 64),
        observation_fn: Callable[[Any], Any] | None = None,
        double: bool = True,
        dueling: bool = True,
        n_step: int = 5,
        initial_epsilon: float = 1.0,
        final_epsilon: float = 0.05,
        epsilon_decay_steps: int = 4000,
        learning_rate: float = 1e-3,
        optimizer: Any = None,
        discount_factor: float = 0.99,
        target_update_tau: float = 0.02,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_numbers(0, 1, initial_epsilon=initial_epsilon, final_epsilon=final_epsilon)
        check_numbers(0, learning_rate=learning_rate)
        check_integers(1, epsilon_decay_steps=epsilon_decay_steps)
        check_limits(gradient_clipping=gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        encoder = Encoder(time_step_spec.observation, observation_fn)
        head = QHead(action_spec, initial_epsilon, dueling=dueling)
        actor, copy = (Actor(encoder, head, q_layers, activation="relu") for _ in range(2))
        self._network = Followed(actor.body, copy.body)
        self._descent = Descent(
            optimizer or adam(learning_rate), actor.trainable_variables, gradient_clipping
        )
        self._double = double
        self._epsilon_schedule = (initial_epsilon, final_epsilon, epsilon_decay_steps)
        super().__init__(
            time_step_spec,
            action_spec,
            [actor],
            ActorPolicy(time_step_spec, action_spec, actor, greedy=False),
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            n_step=n_step,
            discount_factor=discount_factor,
            target_update_tau=target_update_tau,
            train_step_counter=train_step_counter,
        )

    def _spread_actor(self) -> None:
        self._network.follow(1.0)

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        head, network = self._actor.head, self._network
        later = head.values(network.target(batch.later))
        chooser = head.values(network.online(batch.later)) if self._double else later
        best = tf.one_hot(tf.argmax(chooser, -1), head.classes)
        target = batch.reward + batch.discount * tf.reduce_sum(best * later, -1)

        def objective() -> tuple[tf.Tensor, LossInfo]:
            values = head.values(network.online(batch.features))
            error = target - tf.reduce_sum(batch.action * values, -1)
            # Huber's loss would slight the rare, large errors at terminations, and values drift up.
            td_loss = weighted_mean(tf.square(error), batch.weight)
            loss = td_loss + self._bc_term(self._actor, batch, apply=apply)
            return loss, LossInfo(loss, DQNLossInfo(td_loss, error, tf.identity(head.epsilon)))

        loss_info = self._descent.step(objective, apply=apply)
        if apply:
            network.follow(self._tau)
            head.epsilon.assign(common.linear_schedule(*self._epsilon_schedule, self._updates))
        return loss_info
