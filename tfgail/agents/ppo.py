"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.cloning import CloningStart, cloning_loss
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST
from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers
from tfgail.networks.actor import Actor
from tfgail.networks.mlp import MLP
from tfgail.networks.normalizer import Normalizer
from tfgail.ops import likelihoods, returns
from tfgail.ops.moments import weighted_mean, weighted_moments
from tfgail.policies.actor_policy import ActorPolicy


class PPOLossInfo(NamedTuple):
    """From `train`, means over the round's minibatches. `kl` is from the collecting policy."""

    value_estimation_loss: tf.Tensor
    policy_gradient_loss: tf.Tensor
    bc_loss: tf.Tensor
    entropy: tf.Tensor
    kl: tf.Tensor


class _Samples(NamedTuple):
    """A round's steps, flattened to [N, ...]."""

    features: tf.Tensor
    action: tf.Tensor
    log_probability: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor
    weight: tf.Tensor


class PPOAgent(TFAgent):
    """PPO with a clipped objective, whose whole round of epochs is one XLA function.

    `train` takes a `Trajectory` of shape [B, T] from `collect_policy`. The last frame only gives
    the value to bootstrap from. Advantages and value targets are standardised, so the scale of
    the reward does not matter.

    Args:
        time_step_spec: The environment's.
        action_spec: One discrete or continuous array.
        demonstrations: Fix the statistics that standardise observations, which otherwise follow
            the experience. The BC start and the BC term need them.
        bc_steps: Gradient steps of behavioural cloning that `initialize` takes.
        bc_weight: The weight of the cloning loss in the policy's loss.
        actor_layers: The widths of the policy's hidden layers.
        value_layers: The widths of the critic's.
        initial_std: The exploration noise at the start, as a share of half the action's range.
            By default 0.1 after a BC start and 0.6 without.
        learning_rate: Of the policy's default optimiser, Adam.
        value_learning_rate: Of the critic's.
        optimizer: Replaces the policy's default.
        value_optimizer: Replaces the critic's.
        num_epochs: Passes over each round's experience.
        minibatch_size: Steps in one gradient step.
        discount_factor: Gamma.
        lambda_value: GAE's lambda.
        importance_ratio_clipping: The objective's epsilon.
        entropy_regularization: The weight of the entropy bonus.
        gradient_clipping: The greatest joint norm of each network's gradients, or None.
        target_kl: The policy rests for the remainder of a round once it has moved this far.
        warmup_rounds: The first rounds, in which only the critic learns.
        train_step_counter: Counts calls of `train`; by default the agent's own.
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
        value_layers: Sequence[int] = (64, 64),
        initial_std: float | None = None,
        learning_rate: float = 3e-4,
        value_learning_rate: float = 1e-3,
        optimizer: Any = None,
        value_optimizer: Any = None,
        num_epochs: int = 5,
        minibatch_size: int = 256,
        discount_factor: float = 0.99,
        lambda_value: float = 0.95,
        importance_ratio_clipping: float = 0.2,
        entropy_regularization: float = 0.0,
        gradient_clipping: float | None = 0.5,
        target_kl: float | None = None,
        warmup_rounds: int = 0,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_integers(0, bc_steps=bc_steps, warmup_rounds=warmup_rounds)
        check_integers(1, num_epochs=num_epochs, minibatch_size=minibatch_size)
        check_numbers(0, 1, discount_factor=discount_factor, lambda_value=lambda_value)
        check_numbers(
            0,
            bc_weight=bc_weight,
            learning_rate=learning_rate,
            value_learning_rate=value_learning_rate,
            importance_ratio_clipping=importance_ratio_clipping,
            entropy_regularization=entropy_regularization,
        )
        check_limits(
            initial_std=initial_std, gradient_clipping=gradient_clipping, target_kl=target_kl
        )
        if (bc_steps or bc_weight) and demonstrations is None:
            raise UserError(
                "bc_steps and bc_weight need demonstrations; give some, or set both to 0."
            )

        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        std = initial_std or (0.1 if bc_steps else 0.6)
        self._actor = Actor(time_step_spec.observation, action_spec, actor_layers, std)
        self._critic = MLP(self._actor.encoder.size, value_layers, 1, output_gain=0.1)
        self._value_scale = Normalizer(memory=0.9)
        self._expert = None
        if demonstrations is not None:
            self._expert = ExpertSteps(demonstrations, time_step_spec.observation, action_spec)
            self._actor.encoder.update(self._expert.all.observation)
        self._cloning_start = CloningStart(self._actor, bc_steps)
        self._actor_descent = Descent(
            optimizer or adam(learning_rate), self._actor.trainable_variables, gradient_clipping
        )
        self._critic_descent = Descent(
            value_optimizer or adam(value_learning_rate),
            self._critic.trainable_variables,
            gradient_clipping,
        )
        self._random = common.RandomStream()
        self._rounds = tf.Variable(0, trainable=False, name="rounds")

        self._bc_weight = bc_weight
        self._num_epochs = num_epochs
        self._minibatch_size = minibatch_size
        self._discount_factor = discount_factor
        self._lambda = lambda_value
        self._clip = importance_ratio_clipping
        self._entropy_regularization = entropy_regularization
        self._target_kl = target_kl or float("inf")
        self._warmup_rounds = warmup_rounds
        self._compiled_round = compiled(self._round)
        super().__init__(
            time_step_spec,
            action_spec,
            ActorPolicy(time_step_spec, action_spec, self._actor, greedy=True),
            ActorPolicy(time_step_spec, action_spec, self._actor, greedy=False),
            train_sequence_length=None,
            train_step_counter=common.step_counter(train_step_counter),
        )

    def _initialize(self) -> None:
        if self._expert is not None:
            self._cloning_start.run(self._expert, self._random)

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        _check_shape(experience)
        # Shuffling is far cheaper outside XLA, which would sort.
        count = tf.size(experience.step_type[:, 1:])
        batches = self._random.minibatches(count, self._minibatch_size, self._num_epochs)
        expert_batches = batches
        if self._expert is not None:
            expert_batches = self._random.indices(tf.shape(batches), self._expert.count)
        extra = self._compiled_round(experience, weights, batches, expert_batches)
        self.train_step_counter.assign_add(1)
        return self._loss_info(extra)

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        _check_shape(experience)
        samples = self._samples(experience, weights)
        everything = tf.range(self._expert.count if self._expert else 0)
        terms = self._policy_terms(samples, everything)
        return self._loss_info(PPOLossInfo(self._value_loss(samples), *terms))

    def _round(
        self, experience: Trajectory, weights: Any, batches: tf.Tensor, expert_batches: tf.Tensor
    ) -> PPOLossInfo:
        samples = self._samples(experience, weights)
        self._value_scale.update(samples.value_target, samples.weight)

        def critic_objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            loss = self._value_loss(_take(samples, batches[index]))
            return loss, loss[None]

        def actor_objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            terms = self._policy_terms(_take(samples, batches[index]), expert_batches[index])
            return self._policy_loss(*terms[:3]), tf.stack(terms)

        steps = tf.shape(batches)[0]
        value_loss = self._critic_descent.run(critic_objective, steps, figure_count=1)[0]
        means = self._actor_descent.run(
            actor_objective,
            tf.where(self._rounds >= self._warmup_rounds, steps, 0),
            figure_count=4,
            go_on=lambda terms: terms[3] < self._target_kl,
        )
        if self._expert is None:
            observation = tf.nest.map_structure(lambda x: x[:, :-1], experience.observation)
            self._actor.encoder.update(observation, samples.weight)
        self._rounds.assign_add(1)
        return PPOLossInfo(value_loss, *tf.unstack(means))

    def _samples(self, experience: Trajectory, weights: Any) -> _Samples:
        shape, width = tf.shape(experience.step_type), self._actor.encoder.size
        features = self._actor.encoder(experience.observation)
        values = tf.reshape(self._value_scale.denormalize(self._critic(features)), shape)
        advantage = returns.advantages(
            experience.reward[:, :-1],
            self._discount_factor * experience.discount[:, :-1],
            experience.next_step_type[:, :-1] == LAST,
            values,
            self._lambda,
        )
        weight = tf.reshape(common.frame_weights(experience.step_type, weights)[:, :-1], [-1])
        mean, variance = weighted_moments(tf.reshape(advantage, [-1]), weight)
        return _Samples(
            tf.reshape(tf.reshape(features, [shape[0], shape[1], width])[:, :-1], [-1, width]),
            tf.reshape(experience.action[:, :-1], [-1, self._actor.head.width]),
            tf.reshape(experience.policy_info["log_probability"][:, :-1], [-1]),
            (tf.reshape(advantage, [-1]) - mean) / (tf.sqrt(variance) + 1e-8),
            tf.reshape(advantage + values[:, :-1], [-1]),
            weight,
        )

    def _value_loss(self, batch: _Samples) -> tf.Tensor:
        target = self._value_scale.normalize(batch.value_target)
        return weighted_mean(tf.square(self._critic(batch.features)[:, 0] - target), batch.weight)

    def _policy_terms(self, batch: _Samples, expert_indices: tf.Tensor) -> list[tf.Tensor]:
        """The surrogate loss, the cloning loss, the entropy and the KL estimate."""
        head, output = self._actor.head, self._actor.body(batch.features)
        log_ratio = head.log_prob(output, batch.action) - batch.log_probability
        surrogate = likelihoods.clipped_surrogate_loss(log_ratio, batch.advantage, self._clip)
        bc_loss = tf.constant(0.0)
        if self._expert is not None and self._bc_weight:
            bc_loss = cloning_loss(self._actor, self._expert, expert_indices)
        entropy = weighted_mean(head.entropy(output), batch.weight)
        kl = weighted_mean(likelihoods.kl_estimate(log_ratio), batch.weight)
        return [weighted_mean(surrogate, batch.weight), bc_loss, entropy, kl]

    def _policy_loss(
        self, surrogate: tf.Tensor, bc_loss: tf.Tensor, entropy: tf.Tensor
    ) -> tf.Tensor:
        return surrogate + self._bc_weight * bc_loss - self._entropy_regularization * entropy

    def _loss_info(self, extra: PPOLossInfo) -> LossInfo:
        policy_loss = self._policy_loss(extra.policy_gradient_loss, extra.bc_loss, extra.entropy)
        return LossInfo(policy_loss + extra.value_estimation_loss, extra)


def _take(samples: _Samples, indices: tf.Tensor) -> _Samples:
    return _Samples(*(tf.gather(column, indices) for column in samples))


def _check_shape(experience: Trajectory) -> None:
    shape = tf.TensorShape(experience.step_type.shape)
    if shape.rank != 2 or shape[1] in (0, 1):
        raise UserError(f"PPOAgent takes experience of shape [B, T] with T >= 2, not {shape}.")
