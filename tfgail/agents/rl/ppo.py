"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.arguments import documented
from tfgail.agents.cloning.generator import InferenceSchedule
from tfgail.agents.gradient_updater import compiled
from tfgail.agents.rl.on_policy import OnPolicyAgent, OnPolicyConfig, Samples, flat
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import check_integers, check_limits, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory, HeadFactory
from tfgail.networks.layers import static_shape
from tfgail.networks.preprocessor import Splitter
from tfgail.ops import likelihoods


@documented
class PPOAgent(OnPolicyAgent):
    """PPO with a clipped objective, in which each network's epochs are one compiled function.

    `train` takes a `Trajectory` of shape [B, T] from `collect_policy`. The last frame only gives
    the value to bootstrap from. Advantages and value targets are standardised, so the scale of
    the reward does not matter.

    Args:
        final_std: If given, the standard deviation is not learned, but falls linearly to this.
        std_decay_rounds: The number of calls of `train` that this fall takes.
        num_epochs: The number of passes over each rollout.
        minibatch_size: The number of steps in one gradient step.
        importance_ratio_clipping: The epsilon of the clipped objective.
        target_kl: The policy's updates on a rollout stop once its KL divergence reaches this.
        warmup_rounds: The number of first calls of `train` in which only the critic learns. With
            `infer_actions`, the BC start is spread over them.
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
        encoder: EncoderFactory | None = None,
        head: HeadFactory | None = None,
        actor_network: Any = None,
        value_network: Any = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        config = common.config_from(OnPolicyConfig, locals())
        check_integers(0, warmup_rounds=warmup_rounds)
        check_integers(
            1,
            num_epochs=num_epochs,
            minibatch_size=minibatch_size,
            sequence_length=sequence_length,
            std_decay_rounds=std_decay_rounds,
        )
        check_numbers(0, importance_ratio_clipping=importance_ratio_clipping)
        check_limits(target_kl=target_kl, final_std=final_std)
        super().__init__(
            time_step_spec,
            action_spec,
            config,
            InferenceSchedule(stages=max(warmup_rounds, 1), early_updates=256, updates=64),
            lambda_value=lambda_value,
            learn_std=final_std is None,
        )
        self._rounds = tf.Variable(0, trainable=False, name="rounds")
        self._length = sequence_length if any(x.is_recurrent for x in self._models) else 1
        self._num_epochs, self._minibatch_size = num_epochs, minibatch_size
        self._clip, self._target_kl = importance_ratio_clipping, target_kl or float("inf")
        self._warmup_rounds = warmup_rounds
        self._final_std, self._std_decay_rounds = final_std, std_decay_rounds
        # They are separate so that, under `tf.function`, the two networks train on two cores.
        self._compiled_stages = [
            compiled(stage, *self._models)
            for stage in (self._prepare, self._fit_critic, self._fit_actor)
        ]

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"rounds": self._rounds}

    def _fit(self, experience: Trajectory, weights: Any) -> list[tf.Tensor]:
        # Shuffling is far cheaper outside XLA, which would sort.
        rows, frames = tf.unstack(tf.shape(experience.step_type))
        sequences = rows * -((1 - frames) // self._length)
        per_batch = max(self._minibatch_size // self._length, 1)
        batches = self._random.minibatches(sequences, per_batch, self._num_epochs)
        expert_batches = self._cloning.sample_indices(tf.shape(batches) * [1, self._length])
        prepare, fit_critic, fit_actor = self._compiled_stages
        samples = prepare(experience, weights)
        metrics = [fit_critic(samples, batches), *fit_actor(samples, batches, expert_batches)]
        self._track_observations(samples, self._actor.preprocessor.normalizer)
        return metrics

    def _prepare(self, experience: Trajectory, weights: Any) -> Samples:
        samples = self._standardized(self._samples(experience, weights))
        self._value_normalizer.update(flat(samples.value_target), flat(samples.weight))
        return tf.nest.map_structure(self._to_sequences, samples)

    def _fit_critic(self, samples: Samples, batches: tf.Tensor) -> tf.Tensor:
        return self._updaters[1].run(
            lambda i: self._critic_objective(common.gather(samples, batches[i])),
            tf.shape(batches)[0],
            metric_count=1,
        )[0]

    def _fit_actor(
        self, samples: Samples, batches: tf.Tensor, expert_batches: tf.Tensor
    ) -> list[tf.Tensor]:
        bc_weight = self._bc_weight()
        terms = self._updaters[0].run(
            lambda i: self._actor_objective(
                common.gather(samples, batches[i]), expert_batches[i], bc_weight
            ),
            tf.where(self._rounds >= self._warmup_rounds, tf.shape(batches)[0], 0),
            metric_count=4,
            continue_fn=lambda latest: latest[3] < self._target_kl,
        )
        self._rounds.assign_add(1)
        if self._final_std is not None:
            schedule = self._initial_std, self._final_std, self._std_decay_rounds
            self._actor.head.set_std(common.linear_schedule(*schedule, self._rounds))
        return tf.unstack(terms)

    def _bc_weight(self) -> Any:
        return self._cloning.weight(self._rounds)

    def _to_sequences(self, column: tf.Tensor) -> tf.Tensor:
        """Cuts rows into sequences. The padding is zeros, and so has no weight."""
        rows, steps, *rest = static_shape(column)
        padding = tf.zeros([rows, -steps % self._length, *rest], column.dtype)
        return tf.reshape(tf.concat([column, padding], 1), [-1, self._length, *rest])

    def _surrogate(self, log_probability: tf.Tensor, batch: Samples) -> tf.Tensor:
        log_ratio = log_probability - flat(batch.log_probability)
        return likelihoods.clipped_surrogate_loss(log_ratio, flat(batch.advantage), self._clip)
