"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents.descent import Descent, adam
from tfgail.agents.off_policy import Batch, Followed, OffPolicyAgent, critic_objective, lowest_value
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.mlp import MLP
from tfgail.networks.off_policy_heads import SquashedGaussianHead
from tfgail.ops.moments import weighted_mean
from tfgail.policies.actor_policy import ActorPolicy


class SACLossInfo(NamedTuple):
    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    td_error: tf.Tensor
    entropy: tf.Tensor
    temperature: tf.Tensor


class SACAgent(OffPolicyAgent):
    """Maximises reward plus entropy, for bounded continuous actions.

    `train` takes one gradient step on a `Trajectory` of shape [B, n_step + 1].

    Args:
        time_step_spec: The environment's.
        action_spec: One bounded continuous array.
        initial_temperature: The entropy's weight at first.
        target_entropy: What the temperature steers the entropy to, with actions scaled to [-1, 1].
            By default, minus the action's size.
        temperature_learning_rate: Of the temperature's logarithm; 0 fixes it.

    The other arguments mean what they do for `PPOAgent`, `DQNAgent` and `DDPGAgent`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        actor_layers: Sequence[int] = (64, 64),
        critic_layers: Sequence[int] = (64, 64),
        observation_fn: Callable[[Any], Any] | None = None,
        initial_temperature: float = 0.1,
        target_entropy: float | None = None,
        n_step: int = 3,
        learning_rate: float = 1e-3,
        critic_learning_rate: float = 2e-3,
        temperature_learning_rate: float = 1e-3,
        discount_factor: float = 0.99,
        target_update_tau: float = 0.01,
        gradient_clipping: float | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_numbers(
            0,
            learning_rate=learning_rate,
            critic_learning_rate=critic_learning_rate,
            temperature_learning_rate=temperature_learning_rate,
        )
        check_numbers(1e-9, initial_temperature=initial_temperature)
        check_numbers(-1e9, 1e9, target_entropy=target_entropy or 0)
        check_limits(gradient_clipping=gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        encoder = Encoder(time_step_spec.observation, observation_fn)
        head = SquashedGaussianHead(action_spec)
        actor = Actor(encoder, head, actor_layers, activation="relu")
        make_critic = functools.partial(
            MLP, encoder.size + head.width, critic_layers, 1, output_gain=0.1, activation="relu"
        )
        self._critics = [Followed.of(make_critic) for _ in range(2)]
        self._log_temperature = tf.Variable(math.log(initial_temperature), name="log_temperature")
        self._target_entropy = -head.width if target_entropy is None else target_entropy
        self._actor_descent = Descent(
            adam(learning_rate), actor.trainable_variables, gradient_clipping
        )
        self._critic_descent = Descent(
            adam(critic_learning_rate),
            [c.online.parameters for c in self._critics],
            gradient_clipping,
        )
        self._temperature_descent = Descent(
            adam(temperature_learning_rate), [self._log_temperature], None
        )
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

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        actor, critics = self._actor, [critic.online for critic in self._critics]
        temperature = tf.exp(self._log_temperature)

        def soft_value(networks: list[MLP], features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            action, log_prob = actor.head.draw(
                actor.body(features), self._noise(batch, apply=apply)
            )
            return lowest_value(networks, features, action) - temperature * log_prob, log_prob

        later, _ = soft_value([critic.target for critic in self._critics], batch.later)
        target = batch.reward + batch.discount * later
        critic_loss, td_error = self._critic_descent.step(
            lambda: critic_objective(critics, batch, batch.action, target), apply=apply
        )

        def actor_objective() -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
            value, log_prob = soft_value(critics, batch.features)
            loss = self._bc_term(actor, batch, apply=apply) - weighted_mean(value, batch.weight)
            return loss, (loss, -weighted_mean(log_prob, batch.weight))

        actor_loss, entropy = self._actor_descent.step(actor_objective, apply=apply)
        if apply:
            self._temperature_descent.apply([entropy - self._target_entropy])
            for critic in self._critics:
                critic.follow(self._tau)
        extra = SACLossInfo(critic_loss, actor_loss, td_error, entropy, temperature)
        return LossInfo(critic_loss + actor_loss, extra)
