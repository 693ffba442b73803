"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.descent import compiled
from tfgail.agents.experience import without_rewards
from tfgail.agents.inverse import InverseDynamics
from tfgail.agents.on_policy import STD_FROM_SCRATCH, OnPolicyAgent, Samples, flat
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_integers, check_limits, check_numbers
from tfgail.networks.heads import GaussianHead
from tfgail.ops import likelihoods


class PPOAgent(OnPolicyAgent):
    """PPO with a clipped objective, in which each network's epochs are one XLA function.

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
        bc_half_life: The calls of `train` in which that weight halves, or None for never.
        infer_actions: Clones guesses in place of the expert's actions, which are never read. The
            BC start is then spread over the warm-up, whose experience teaches the guesses.
        actor_layers: The widths of the policy's hidden layers.
        value_layers: The widths of the critic's.
        memory_size: The width of the policy's recurrent state; 0 for none.
        sequence_length: With memory, how many steps gradients flow back through.
        observation_fn: A TensorFlow function from a batch of observations to what the networks
            see in their place. It becomes part of the policy.
        initial_std: The exploration noise at the start, as a share of half the action's range.
            By default 0.1 after a BC start and 0.6 without.
        final_std: If given, the noise is not learned, but falls linearly to this.
        std_decay_rounds: How many calls of `train` that fall takes.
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
        bc_half_life: float | None = None,
        infer_actions: bool = False,
        actor_layers: Sequence[int] = (64, 64),
        value_layers: Sequence[int] = (64, 64),
        memory_size: int = 0,
        sequence_length: int = 16,
        observation_fn: Callable[[Any], Any] | None = None,
        initial_std: float | None = None,
        final_std: float | None = None,
        std_decay_rounds: int = 100,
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
        check_integers(0, warmup_rounds=warmup_rounds)
        check_integers(
            1,
            num_epochs=num_epochs,
            minibatch_size=minibatch_size,
            sequence_length=sequence_length,
            std_decay_rounds=std_decay_rounds,
        )
        check_numbers(0, importance_ratio_clipping=importance_ratio_clipping)
        check_limits(bc_half_life=bc_half_life, target_kl=target_kl, final_std=final_std)
        super().__init__(
            time_step_spec,
            action_spec,
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            infer_actions=infer_actions,
            actor_layers=actor_layers,
            value_layers=value_layers or (),
            memory_size=memory_size,
            observation_fn=observation_fn,
            initial_std=initial_std,
            learn_std=final_std is None,
            learning_rate=learning_rate,
            value_learning_rate=value_learning_rate,
            optimizer=optimizer,
            value_optimizer=value_optimizer,
            discount_factor=discount_factor,
            lambda_value=lambda_value,
            entropy_regularization=entropy_regularization,
            gradient_clipping=gradient_clipping,
            train_step_counter=train_step_counter,
        )
        self._rounds = tf.Variable(0, trainable=False, name="rounds")
        self._length = sequence_length if memory_size else 1
        self._num_epochs = num_epochs
        self._minibatch_size = minibatch_size
        self._clip = importance_ratio_clipping
        self._target_kl = target_kl or float("inf")
        self._warmup_rounds = warmup_rounds
        self._final_std = final_std
        self._bc_half_life = bc_half_life or float("inf")
        if self._inverse and bc_steps:  # Wide play shows what every action does.
            self._schedule_std(STD_FROM_SCRATCH, self._initial_std, 1)
        self._std_decay_rounds = std_decay_rounds
        # Apart, so that under `tf.function` the two networks learn on two cores at once.
        self._compiled_parts = (
            compiled(self._prepare),
            compiled(self._fit_critic),
            compiled(self._fit_actor),
        )

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        common.check_time_axis(self, experience)
        # Shuffling is far cheaper outside XLA, which would sort.
        rows, frames = tf.unstack(tf.shape(experience.step_type))
        sequences = rows * -((1 - frames) // self._length)
        per_batch = max(self._minibatch_size // self._length, 1)
        batches = self._random.minibatches(sequences, per_batch, self._num_epochs)
        expert_batches = self._expert_indices(tf.shape(batches))
        prepare, fit_critic, fit_actor = self._compiled_parts
        samples = prepare(experience, weights)
        figures = [fit_critic(samples, batches), *fit_actor(samples, batches, expert_batches)]
        self._follow_observations(experience, weights, self._actor.encoder.normalizer)
        if self._inverse:
            self._learn_to_infer(self._inverse, experience, weights)
        self.train_step_counter.assign_add(1)
        return self._loss_info(figures)

    def _learn_to_infer(
        self, inverse: InverseDynamics, experience: Trajectory, weights: Any
    ) -> None:
        steps, step_type = without_rewards(experience, paired=True)
        is_due, rounds = self._cloning_start.is_due, max(self._warmup_rounds, 1)
        inverse.update(steps, common.frame_weights(step_type, weights), is_early=is_due)

        def clone() -> None:
            assert self._expert is not None
            self._cloning_start.run(self._expert, self._random, instalments=rounds)
            self._schedule_std(STD_FROM_SCRATCH, self._initial_std, rounds)

        tf.cond(is_due, clone, lambda: None)

    def _schedule_std(self, start: float, end: float, rounds: int) -> None:
        if isinstance(self._actor.head, GaussianHead):
            self._actor.head.set_std(common.linear_schedule(start, end, rounds, self._rounds))

    def _prepare(self, experience: Trajectory, weights: Any) -> Samples:
        samples = tf.nest.map_structure(self._cut, self._scaled(self._samples(experience, weights)))
        self._value_scale.update(flat(samples.value_target), flat(samples.weight))
        return samples

    def _fit_critic(self, samples: Samples, batches: tf.Tensor) -> tf.Tensor:
        return self._critic_descent.run(
            lambda i: self._critic_objective(common.take(samples, batches[i])),
            tf.shape(batches)[0],
            figure_count=1,
        )[0]

    def _fit_actor(
        self, samples: Samples, batches: tf.Tensor, expert_batches: tf.Tensor
    ) -> list[tf.Tensor]:
        terms = self._actor_descent.run(
            lambda i: self._actor_objective(common.take(samples, batches[i]), expert_batches[i]),
            tf.where(self._rounds >= self._warmup_rounds, tf.shape(batches)[0], 0),
            figure_count=4,
            go_on=lambda latest: latest[3] < self._target_kl,
        )
        self._rounds.assign_add(1)
        if self._final_std is not None:
            self._schedule_std(self._initial_std, self._final_std, self._std_decay_rounds)
        return tf.unstack(terms)

    def _bc_weight_now(self) -> tf.Tensor:
        return self._bc_weight * 0.5 ** (tf.cast(self._rounds, tf.float32) / self._bc_half_life)

    def _cut(self, column: tf.Tensor) -> tf.Tensor:
        """Cuts rows into sequences. The padding is zeros, and so has no weight."""
        rows, steps = tf.unstack(tf.shape(column)[:2])
        spare, rest = -steps % self._length, column.shape[2:]
        padded = tf.pad(column, [[0, 0], [0, spare]] + [[0, 0]] * len(rest))
        return tf.reshape(padded, [rows * (steps + spare) // self._length, self._length, *rest])

    def _surrogate(self, log_probability: tf.Tensor, batch: Samples) -> tf.Tensor:
        log_ratio = log_probability - flat(batch.log_probability)
        return likelihoods.clipped_surrogate_loss(log_ratio, flat(batch.advantage), self._clip)
