"""Deep deterministic policy gradient (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents.descent import Descent, adam
from tfgail.agents.off_policy import Batch, Followed, OffPolicyAgent, critic_objective, lowest_value
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_integers, check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.mlp import MLP
from tfgail.networks.off_policy_heads import TanhHead
from tfgail.ops.moments import weighted_mean
from tfgail.policies.noisy_policy import NoisyPolicy

# Keeps the actor out of tanh's flat tails, from which no gradient could bring it back.
_SATURATION_PENALTY = 1e-3


class DDPGLossInfo(NamedTuple):
    """Means over the pairs. `actor_loss` is 0 on a step that the actor sits out."""

    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    td_error: tf.Tensor


class _Pair(tf.Module):
    """An actor and its critics, their targets, and their optimisers."""

    def __init__(
        self,
        make_actor: Callable[[], Actor[TanhHead]],
        critics: list[Followed],
        learning_rates: tuple[float, float],
        critic_clipping: float | None,
    ) -> None:
        super().__init__()
        self.actor = make_actor()
        self.body = Followed(self.actor.body, make_actor().body)
        self.critics = critics
        self.actor_descent = Descent(adam(learning_rates[0]), self.actor.trainable_variables, None)
        variables = [critic.online.parameters for critic in critics]
        self.critic_descent = Descent(adam(learning_rates[1]), variables, critic_clipping)


class DDPGAgent(OffPolicyAgent):
    """A deterministic actor that climbs its critic, for bounded continuous actions.

    `train` takes one gradient step on a `Trajectory` of shape [B, n_step + 1]. Noise is measured in
    halves of the action's range.

    Args:
        time_step_spec: The environment's.
        action_spec: One bounded continuous array.
        critic_layers: The widths of a critic's hidden layers.
        num_pairs: Separate actors and critics that all learn from every batch. Environment i is
            played by pair i, counting round; `policy` is the first actor.
        batch_normalization: Applies it in the hidden layers of the actor and the critics.
        ou_stddev: The size of each step's shock to the Ornstein-Uhlenbeck noise.
        ou_damping: The share of that noise which fades each step; 1 makes it white.
        twin_critics: Takes the lower of two critics' values as the target.
        policy_delay: The actor and the targets move on every this many steps.
        target_noise: The deviation of the noise that smooths the target's action.
        target_noise_clip: The most that this noise can be.
        critic_learning_rate: Of the critics' optimiser, Adam.
        critic_gradient_clipping: The greatest joint norm of the critics' gradients, or None.

    The other arguments mean what they do for `PPOAgent` and `DQNAgent`.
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
        num_pairs: int = 1,
        batch_normalization: bool = False,
        ou_stddev: float = 0.15,
        ou_damping: float = 0.15,
        twin_critics: bool = False,
        policy_delay: int = 1,
        target_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        n_step: int = 3,
        learning_rate: float = 1e-3,
        critic_learning_rate: float = 2e-3,
        discount_factor: float = 0.99,
        target_update_tau: float = 0.01,
        critic_gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_integers(1, num_pairs=num_pairs, policy_delay=policy_delay)
        check_numbers(0, 1, ou_damping=ou_damping)
        check_numbers(
            0,
            ou_stddev=ou_stddev,
            target_noise=target_noise,
            target_noise_clip=target_noise_clip,
            learning_rate=learning_rate,
            critic_learning_rate=critic_learning_rate,
        )
        check_limits(critic_gradient_clipping=critic_gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        encoder, head = Encoder(time_step_spec.observation, observation_fn), TanhHead(action_spec)
        style: dict[str, Any] = {"activation": "relu", "batch_norm": batch_normalization}
        make_critic = functools.partial(
            MLP, encoder.size + head.width, critic_layers, 1, output_gain=0.1, **style
        )
        self._pairs = [
            _Pair(
                functools.partial(Actor, encoder, head, actor_layers, **style),
                [Followed.of(make_critic) for _ in range(1 + twin_critics)],
                (learning_rate, critic_learning_rate),
                critic_gradient_clipping,
            )
            for _ in range(num_pairs)
        ]
        self._policy_delay = policy_delay
        self._target_noise = target_noise
        self._target_noise_clip = target_noise_clip
        actors = [pair.actor for pair in self._pairs]
        super().__init__(
            time_step_spec,
            action_spec,
            actors,
            NoisyPolicy(time_step_spec, action_spec, actors, stddev=ou_stddev, damping=ou_damping),
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            n_step=n_step,
            discount_factor=discount_factor,
            target_update_tau=target_update_tau,
            train_step_counter=train_step_counter,
        )

    def _spread_actor(self) -> None:
        super()._spread_actor()
        for pair in self._pairs:
            pair.body.follow(1.0)

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        each = [self._learn_pair(pair, batch, apply=apply) for pair in self._pairs]
        extra = DDPGLossInfo(*(tf.reduce_mean(figures, 0) for figures in zip(*each, strict=True)))
        return LossInfo(extra.critic_loss + extra.actor_loss, extra)

    def _learn_pair(self, pair: _Pair, batch: Batch, *, apply: bool) -> DDPGLossInfo:
        head, critics = pair.actor.head, [critic.online for critic in pair.critics]
        action = head.units(pair.body.target(batch.later))
        if self._target_noise:
            noise, most = (
                self._target_noise * self._noise(batch, apply=apply),
                self._target_noise_clip,
            )
            action = tf.clip_by_value(action + tf.clip_by_value(noise, -most, most), -1, 1)
        later = lowest_value([critic.target for critic in pair.critics], batch.later, action)
        target = batch.reward + batch.discount * later
        critic_loss, td_error = pair.critic_descent.step(
            lambda: critic_objective(critics, batch, batch.action, target, training=apply),
            apply=apply,
        )

        def actor_objective() -> tuple[tf.Tensor, tf.Tensor]:
            output = pair.actor.body(batch.features, training=apply)
            value = lowest_value(critics[:1], batch.features, head.units(output))
            saturation = _SATURATION_PENALTY * tf.reduce_mean(tf.square(output), -1)
            loss = weighted_mean(saturation - value, batch.weight)
            loss += self._bc_term(pair.actor, batch, apply=apply)
            return loss, loss

        def move_actor_and_targets() -> tf.Tensor:
            loss = pair.actor_descent.step(actor_objective)
            for network in (pair.body, *pair.critics):
                network.follow(self._tau)
            return loss

        if not apply:
            return DDPGLossInfo(critic_loss, actor_objective()[0], td_error)
        due = self._updates % self._policy_delay == 0
        actor_loss = tf.cond(due, move_actor_and_targets, lambda: tf.constant(0.0))
        return DDPGLossInfo(critic_loss, actor_loss, td_error)
