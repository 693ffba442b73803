"""Deep deterministic policy gradient (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.arguments import documented
from tfgail.agents.gradient_updater import GradientUpdater, adam
from tfgail.agents.rl.off_policy import (
    Batch,
    OffPolicyAgent,
    OffPolicyConfig,
    WithTarget,
    check_bounded,
    critic_objective,
    min_value,
    soft_update,
)
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_integers, check_limits, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor import Actor
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory
from tfgail.networks.critic import Critic
from tfgail.networks.parts import Part
from tfgail.ops.moments import weighted_mean
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import OUNoise
from tfgail.storage.names import Module

# Keeps the actor out of tanh's flat tails, from which no gradient could bring it back.
_SATURATION_PENALTY = 1e-3
# The standard deviation of the cloning loss, if the user's actor gives the action itself.
_CLONING_STD = 0.1


class DDPGLossInfo(NamedTuple):
    """Means over the pairs. `actor_loss` is 0 on a step in which the actor is not updated."""

    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    td_error: tf.Tensor


class _ActorCriticPair(Module):
    """An actor and its critics, with their target networks and optimisers."""

    def __init__(
        self,
        actor: WithTarget[Actor],
        critics: list[WithTarget[Critic]],
        learning_rates: tuple[float, float],
        critic_clipping: float | None,
    ) -> None:
        super().__init__()
        self.actor, self.critics = actor, critics
        self.actor_updater = GradientUpdater.of(adam(learning_rates[0]), [actor.online], None)
        online = [critic.online for critic in critics]
        self.critic_updater = GradientUpdater.of(adam(learning_rates[1]), online, critic_clipping)

    def stored_parts(self) -> dict[str, Any]:
        """The online actor is stored with the collect policy."""
        return {
            "target": self.actor.target,
            "critics": self.critics,
            "actor_optimizer": self.actor_updater.optimizer,
            "critic_optimizer": self.critic_updater.optimizer,
        }


@documented
class DDPGAgent(OffPolicyAgent):
    """A deterministic actor that maximises its critic, for bounded continuous actions.

    `train` takes one gradient step on a `Trajectory` of shape [B, train_sequence_length], which is
    n_step + 1 without memory. Noise is measured in halves of the action's range.

    Args:
        action_spec: The environment's action spec: any nest of bounded continuous arrays.
        num_pairs: The number of separate actors, each with its own critics, that all learn from
            every batch. Environment i is played by actor i modulo this; `policy` is the first.
        batch_normalization: Whether the hidden layers of the actor and the critics have it.
        ou_stddev: The standard deviation of each increment of the Ornstein-Uhlenbeck noise.
        ou_damping: The fraction of that noise which decays at each step; 1 makes it white.
        twin_critics: Whether the target is the lower of two critics' values, as in TD3.
        policy_delay: The number of steps between updates of the actor and the target networks.
        target_noise: The standard deviation of the noise that smooths the target's action.
        target_noise_clip: The greatest magnitude of that noise.
        critic_gradient_clipping: The greatest global norm of the critics' gradients, or None.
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
        bc_half_life: float | None = None,
        infer_actions: bool = False,
        sequence_length: int = 16,
        encoder: EncoderFactory | None = None,
        actor_network: Any = None,
        critic_network: Any = None,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        config = common.config_from(OffPolicyConfig, locals())
        check_integers(1, num_pairs=num_pairs, policy_delay=policy_delay)
        check_numbers(0, 1, ou_damping=ou_damping)
        check_numbers(
            0,
            ou_stddev=ou_stddev,
            target_noise=target_noise,
            target_noise_clip=target_noise_clip,
            critic_learning_rate=critic_learning_rate,
        )
        check_limits(critic_gradient_clipping=critic_gradient_clipping)
        check_bounded(action_spec)
        head = Part("tanh")
        if actor_network is not None:
            head = Part("normal", initial_std=_CLONING_STD, learn_std=False)
        builder = config.builder(
            time_step_spec,
            action_spec,
            actor_layers,
            batch_norm=batch_normalization,
            head=head,
            network=actor_network,
        )
        make_critic = builder.critics(critic_layers, "critic_network", critic_network)
        pairs = [
            _ActorCriticPair(
                WithTarget(builder.actor),
                [WithTarget(make_critic) for _ in range(1 + twin_critics)],
                (learning_rate, critic_learning_rate),
                critic_gradient_clipping,
            )
            for _ in range(num_pairs)
        ]
        actors = [pair.actor.online for pair in pairs]
        noise = OUNoise(actors, stddev=ou_stddev, damping=ou_damping)
        collect_policy = ActingPolicy(time_step_spec, actors[0], noise)
        super().__init__(
            time_step_spec, config, [actors[0], pairs[0].critics[0].online], collect_policy
        )
        self._pairs, self._policy_delay = pairs, policy_delay
        self._target_noise, self._target_noise_clip = target_noise, target_noise_clip
        self._saturation_penalty = _SATURATION_PENALTY * (actor_network is None)

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"pairs": self._pairs}

    def _on_pretraining(self) -> None:
        for pair in self._pairs:
            soft_update(pair.actor.online, self._actor, 1.0)
            pair.actor.update_target(1.0)

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        each = [self._learn_pair(pair, batch, apply=apply) for pair in self._pairs]
        extra = DDPGLossInfo(*(tf.reduce_mean(metric, 0) for metric in zip(*each, strict=True)))
        return LossInfo(extra.critic_loss + extra.actor_loss, extra)

    def _learn_pair(self, pair: _ActorCriticPair, batch: Batch, *, apply: bool) -> DDPGLossInfo:
        actor, critics = pair.actor.online, [critic.online for critic in pair.critics]
        head, clip = actor.head, self._target_noise_clip
        action = head.mode(pair.actor.target(*batch.later))
        if self._target_noise:
            noise = tf.random.stateless_normal(tf.shape(action), self._seed(apply=apply))
            noise = tf.clip_by_value(self._target_noise * noise, -clip, clip)
            action = head.codec.clip(action + head.codec.radius * noise)
        target = batch.td_target(min_value([x.target for x in pair.critics], batch.later, action))
        critic_loss, td_error = pair.critic_updater.step(
            lambda: critic_objective(critics, batch, target, training=apply), apply=apply
        )

        def actor_objective() -> tuple[tf.Tensor, tf.Tensor]:
            output = actor(*batch.now, training=apply)
            value = min_value(critics[:1], batch.now, head.mode(output))
            saturation = self._saturation_penalty * tf.reduce_mean(tf.square(output), -1)
            loss = weighted_mean(saturation - value, batch.weight)
            loss += self._bc_term(actor, batch, apply=apply)
            return loss, loss

        def update_actor_and_targets() -> tf.Tensor:
            loss = pair.actor_updater.step(actor_objective)
            for network in (pair.actor, *pair.critics):
                network.update_target(self._config.target_update_tau)
            return loss

        if not apply:
            return DDPGLossInfo(critic_loss, actor_objective()[0], td_error)
        is_due = self._updates % self._policy_delay == 0
        actor_loss = tf.cond(is_due, update_actor_and_targets, lambda: tf.constant(0.0))
        return DDPGLossInfo(critic_loss, actor_loss, td_error)
