"""What the policy-gradient agents share: an actor, a critic, and advantages from a rollout."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import cloning, common
from tfgail.agents.base import ActorAgent
from tfgail.agents.descent import Descent, adam
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import FIRST, LAST
from tfgail.core.errors import check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import GaussianHead, head_for
from tfgail.networks.mlp import MLP
from tfgail.networks.normalizer import Normalizer
from tfgail.ops import likelihoods, returns
from tfgail.ops.moments import weighted_mean, weighted_moments
from tfgail.policies.actor_policy import ActorPolicy

STD_FROM_SCRATCH = 0.6
_STD_AFTER_CLONING = 0.1


class PolicyGradientLossInfo(NamedTuple):
    """Means over the update's steps. `kl` is from the policy that collected them."""

    value_estimation_loss: tf.Tensor
    policy_gradient_loss: tf.Tensor
    bc_loss: tf.Tensor
    entropy: tf.Tensor
    kl: tf.Tensor


class Samples(NamedTuple):
    """Steps in sequences: [N, L, ...]. `memory` is what each was acted from, and may be empty."""

    features: tf.Tensor
    memory: tf.Tensor
    is_first: tf.Tensor
    action: tf.Tensor
    log_probability: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor
    weight: tf.Tensor


def flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


class OnPolicyAgent(ActorAgent):
    """`PPOAgent` describes the arguments. Without `value_layers` there is no critic."""

    _compiled_update: Callable[..., list[tf.Tensor]]

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None,
        bc_steps: int,
        bc_weight: float,
        actor_layers: Sequence[int],
        value_layers: Sequence[int] | None,
        memory_size: int,
        observation_fn: Callable[[Any], Any] | None,
        initial_std: float | None,
        learning_rate: float,
        value_learning_rate: float,
        optimizer: Any,
        value_optimizer: Any,
        discount_factor: float,
        lambda_value: float,
        entropy_regularization: float,
        gradient_clipping: float | None,
        train_step_counter: tf.Variable | None,
        learn_std: bool = True,
        infer_actions: bool = False,
        greedy: bool = True,
    ) -> None:
        tf.Module.__init__(self)
        check_numbers(0, 1, discount_factor=discount_factor, lambda_value=lambda_value)
        check_numbers(
            0,
            learning_rate=learning_rate,
            value_learning_rate=value_learning_rate,
            entropy_regularization=entropy_regularization,
        )
        check_limits(initial_std=initial_std, gradient_clipping=gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        self._std_is_given = initial_std is not None
        self._initial_std = initial_std or (_STD_AFTER_CLONING if bc_steps else STD_FROM_SCRATCH)
        actor = Actor(
            Encoder(time_step_spec.observation, observation_fn),
            head_for(action_spec, self._initial_std, learn_std=learn_std),
            actor_layers,
            memory_size=memory_size,
        )
        self._actor_descent = Descent(
            optimizer or adam(learning_rate), actor.trainable_variables, gradient_clipping
        )
        self._critic = None
        if value_layers is not None:
            self._critic = MLP(actor.encoder.size + memory_size, value_layers, 1, output_gain=0.1)
            self._critic_descent = Descent(
                value_optimizer or adam(value_learning_rate),
                self._critic.trainable_variables,
                gradient_clipping,
            )
        self._value_scale = Normalizer(memory=0.9)
        self._discount_factor = discount_factor
        self._lambda = lambda_value
        self._entropy_regularization = entropy_regularization
        super().__init__(
            time_step_spec,
            action_spec,
            [actor],
            ActorPolicy(time_step_spec, action_spec, actor, greedy=False, on_policy=True),
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            infer_actions=infer_actions,
            greedy=greedy,
            train_step_counter=train_step_counter,
        )

    def _start_from(self, variables: Sequence[tf.Variable], episodes: Demonstrations) -> bool:
        if isinstance(self._actor.head, GaussianHead) and not self._std_is_given:
            self._initial_std = _STD_AFTER_CLONING
            self._actor.head.set_std(self._initial_std)
        return super()._start_from(variables, episodes)

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        """One gradient step, by the subclass's `_compiled_update`."""
        common.check_time_axis(self, experience)
        figures = self._compiled_update(
            experience, weights, self._expert_indices([cloning.BATCH_SIZE])
        )
        self.train_step_counter.assign_add(1)
        return self._loss_info(figures)

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        common.check_time_axis(self, experience)
        samples = self._scaled(self._samples(experience, weights))
        return self._loss_info([self._value_loss(samples), *self._policy_terms(samples, None)])

    def _samples(self, experience: Trajectory, weights: Any) -> Samples:
        """One sequence for each row. The last frame only gives a value to bootstrap from."""
        rows, frames = tf.unstack(tf.shape(experience.step_type))
        features = self._actor.encoder(experience.observation)
        features = tf.reshape(features, [rows, frames, self._actor.encoder.size])
        memory = experience.policy_info.get("memory", features[..., :0])
        values = tf.zeros([rows, frames])
        if self._critic is not None:
            values = self._value_scale.denormalize(self._scaled_values(features, memory))
        advantage = returns.advantages(
            experience.reward[:, :-1],
            self._discount_factor * experience.discount[:, :-1],
            experience.next_step_type[:, :-1] == LAST,
            values,
            self._lambda,
        )
        return Samples(
            features[:, :-1],
            memory[:, :-1],
            experience.step_type[:, :-1] == FIRST,
            tf.reshape(experience.action, [rows, frames, self._actor.head.width])[:, :-1],
            experience.policy_info["log_probability"][:, :-1],
            advantage,
            advantage + values[:, :-1],
            common.frame_weights(experience.step_type, weights)[:, :-1],
        )

    def _scaled(self, samples: Samples) -> Samples:
        """Standardises the advantages, so that the scale of the reward does not matter."""
        mean, variance = weighted_moments(flat(samples.advantage), flat(samples.weight))
        return samples._replace(advantage=(samples.advantage - mean) / (tf.sqrt(variance) + 1e-8))

    def _follow_observations(self, experience: Trajectory, weights: Any, into: Normalizer) -> None:
        if self._expert is None:
            observation = tf.nest.map_structure(lambda x: x[:, :-1], experience.observation)
            counted = common.frame_weights(experience.step_type, weights)[:, :-1]
            into.update(self._actor.encoder.numbers(observation), flat(counted))

    def _scaled_values(self, features: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        """The critic reads the policy's memory as one more observation."""
        assert self._critic is not None
        both = tf.concat([features, memory], -1)
        width = self._actor.encoder.size + self._actor.memory_size
        return tf.reshape(self._critic(tf.reshape(both, [-1, width])), tf.shape(features)[:2])

    def _value_loss(self, batch: Samples) -> tf.Tensor:
        if self._critic is None:
            return tf.constant(0.0)
        target = self._value_scale.normalize(batch.value_target)
        errors = self._scaled_values(batch.features, batch.memory) - target
        return weighted_mean(flat(tf.square(errors)), flat(batch.weight))

    def _surrogate(self, log_probability: tf.Tensor, batch: Samples) -> tf.Tensor:
        """Each step's loss, whose gradient is the policy gradient, negated.

        A step that an older policy collected counts by the ratio of the probabilities, up to 1
        (Espeholt et al. 2018).
        """
        ratio = tf.exp(tf.minimum(log_probability - flat(batch.log_probability), 0.0))
        return -tf.stop_gradient(ratio) * log_probability * flat(batch.advantage)

    def _policy_terms(self, batch: Samples, expert_indices: tf.Tensor | None) -> list[tf.Tensor]:
        """The surrogate loss, the cloning loss, the entropy and the KL estimate."""
        actor, weight = self._actor, flat(batch.weight)
        if actor.memory_size:
            output = actor.unroll(batch.features, batch.is_first, batch.memory[:, 0])
        else:
            output = actor.body(tf.reshape(batch.features, [-1, actor.encoder.size]))
        log_probability = actor.head.log_prob(output, batch.action)
        log_ratio = log_probability - flat(batch.log_probability)
        return [
            weighted_mean(self._surrogate(log_probability, batch), weight),
            self._bc_loss(actor, expert_indices),
            weighted_mean(actor.head.entropy(output), weight),
            weighted_mean(likelihoods.kl_estimate(log_ratio), weight),
        ]

    def _critic_objective(self, batch: Samples) -> tuple[tf.Tensor, tf.Tensor]:
        loss = self._value_loss(batch)
        return loss, loss[None]

    def _actor_objective(
        self, batch: Samples, expert_indices: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        terms = self._policy_terms(batch, expert_indices)
        return self._policy_loss(*terms[:3]), tf.stack(terms)

    def _policy_loss(
        self, surrogate: tf.Tensor, bc_loss: tf.Tensor, entropy: tf.Tensor
    ) -> tf.Tensor:
        return surrogate + self._bc_weight_now() * bc_loss - self._entropy_regularization * entropy

    def _bc_weight_now(self) -> Any:
        return self._bc_weight

    def _loss_info(self, figures: Sequence[tf.Tensor]) -> LossInfo:
        extra = PolicyGradientLossInfo(*figures)
        policy_loss = self._policy_loss(extra.policy_gradient_loss, extra.bc_loss, extra.entropy)
        return LossInfo(policy_loss + extra.value_estimation_loss, extra)
