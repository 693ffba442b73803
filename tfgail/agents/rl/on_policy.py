"""What the policy-gradient agents share: an actor, a critic, and advantages from a rollout."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import ActorAgent
from tfgail.agents.cloning.generator import BATCH_SIZE, CloningConfig, InferenceSchedule
from tfgail.agents.description import actor_builder, task_features
from tfgail.agents.gradient_updater import GradientUpdater, adam, compiled
from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST
from tfgail.core.errors import check_limits, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.core.traits import Traits
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory, HeadFactory
from tfgail.networks.critic import Critic
from tfgail.networks.layers import static_shape
from tfgail.networks.normalizer import Normalizer
from tfgail.networks.parts import Part
from tfgail.networks.preprocessor import Splitter, zeros_of
from tfgail.ops import likelihoods, returns
from tfgail.ops.moments import weighted_mean, weighted_moments
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Sampling

_STD_FROM_SCRATCH, _STD_AFTER_CLONING = 0.6, 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig:
    """The arguments that all policy-gradient agents take, which their docstrings describe."""

    demonstrations: Demonstrations | None
    bc_steps: int
    bc_weight: float
    bc_half_life: float | None
    infer_actions: bool
    actor_layers: Sequence[int]
    value_layers: Sequence[int]
    memory_size: int
    encoder: EncoderFactory | None
    head: HeadFactory | None
    actor_network: Any
    value_network: Any
    observation_fn: Callable[[Any], Any] | None
    observation_and_action_constraint_splitter: Splitter | None
    initial_std: float | None
    learning_rate: float
    value_learning_rate: float
    optimizer: Any
    value_optimizer: Any
    discount_factor: float
    entropy_regularization: float
    gradient_clipping: float | None
    train_step_counter: tf.Variable | None
    features: TaskFeatures | None
    actor_config: ActorConfig | None

    def __post_init__(self) -> None:
        check_numbers(0, 1, discount_factor=self.discount_factor)
        check_numbers(
            0,
            learning_rate=self.learning_rate,
            value_learning_rate=self.value_learning_rate,
            entropy_regularization=self.entropy_regularization,
        )
        check_limits(initial_std=self.initial_std, gradient_clipping=self.gradient_clipping)


class PolicyGradientLossInfo(NamedTuple):
    """Means over the update's steps. `kl` is measured from the policy that collected them."""

    value_estimation_loss: tf.Tensor
    policy_gradient_loss: tf.Tensor
    bc_loss: tf.Tensor
    entropy: tf.Tensor
    kl: tf.Tensor


class Samples(NamedTuple):
    """Steps in N sequences of L. The two states are each network's before each step, or ()."""

    observation: Any
    step_type: tf.Tensor
    actor_state: Any
    critic_state: Any
    action: tf.Tensor
    log_probability: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor
    weight: tf.Tensor


def flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


class OnPolicyAgent(ActorAgent):
    """The base class, whose subclasses define `_step`, or else `_fit`."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        config: OnPolicyConfig,
        schedule: InferenceSchedule,
        *,
        lambda_value: float,
        has_critic: bool = True,
        learn_std: bool = True,
        greedy: bool = True,
    ) -> None:
        check_numbers(0, 1, lambda_value=lambda_value)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        cloning_config = common.config_from(CloningConfig, vars(config), schedule=schedule)
        std = config.initial_std or (_STD_AFTER_CLONING if config.bc_steps else _STD_FROM_SCRATCH)
        stored = config.actor_config
        builder = actor_builder(
            stored,
            task_features(
                time_step_spec, action_spec, config.demonstrations, config.features, stored
            ),
            head=config.head or Part("normal", initial_std=std, learn_std=learn_std),
            encoder=config.encoder,
            projection=Part("mlp", layers=config.actor_layers),
            memory_size=config.memory_size,
            network=config.actor_network,
            observation_fn=config.observation_fn,
            splitter=config.observation_and_action_constraint_splitter,
        )
        actor = builder.actor()
        critic = None
        if has_critic:
            memory_size = specs.size(actor.encoder.state_spec)
            critic = builder.critics(
                config.value_layers or (),
                "value_network",
                config.value_network,
                memory_size=memory_size,
            )()
        super().__init__(
            time_step_spec,
            actor,
            Traits(
                data="on_policy", learns_from_reward=True, discount_factor=config.discount_factor
            ),
            collect_policy=ActingPolicy(time_step_spec, actor, Sampling(emit_info=True)),
            cloning=cloning_config,
            greedy=greedy,
            train_step_counter=config.train_step_counter,
        )
        self._config, self._critic = config, critic
        self._lambda, self._initial_std = lambda_value, std
        self._models = [actor, critic] if critic else [actor]
        optimizers = (
            config.optimizer or adam(config.learning_rate),
            config.value_optimizer or adam(config.value_learning_rate),
        )
        self._updaters = [
            GradientUpdater.of(optimizer, [model], config.gradient_clipping)
            for optimizer, model in zip(optimizers, self._models, strict=False)
        ]
        self._value_normalizer = Normalizer(decay=0.9)
        self._compiled_step = compiled(self._step, *self._models)
        self._on_pretraining()

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {
            "critic": self._critic,
            "value_normalizer": self._value_normalizer,
            "actor_optimizer": self._updaters[0].optimizer,
            "critic_optimizer": self._critic and self._updaters[1].optimizer,
        }

    def _initial_variables(self) -> dict[str, Any]:
        return super()._initial_variables() | {"initial_std": self._actor.exploration_variables}

    def _on_pretraining(self) -> None:
        """Exploration starts wide while actions are inferred, to show what every action does."""
        if self._cloning.inference and self._config.bc_steps:
            progress = self._cloning.progress
            std = common.linear_schedule(_STD_FROM_SCRATCH, self._initial_std, 1, progress)
            self._actor.head.set_std(std)

    def _on_warm_start(self) -> None:
        self._initial_std = self._config.initial_std or _STD_AFTER_CLONING
        self._actor.head.set_std(self._initial_std)
        super()._on_warm_start()

    def _update(self, experience: Trajectory, weights: Any) -> LossInfo:
        common.check_time_axis(self, experience)
        metrics = self._fit(experience, weights)
        self._cloning.learn_to_infer(experience, weights, self._on_pretraining)
        self.train_step_counter.assign_add(1)
        return self._loss_info(metrics)

    def _fit(self, experience: Trajectory, weights: Any) -> list[tf.Tensor]:
        """Trains both networks, and returns the fields of `PolicyGradientLossInfo`."""
        expert_indices = self._cloning.sample_indices([BATCH_SIZE])
        return self._compiled_step(experience, weights, expert_indices, self._bc_weight())

    def _step(
        self, experience: Trajectory, weights: Any, expert_indices: tf.Tensor, bc_weight: Any
    ) -> list[tf.Tensor]:
        """Does the work of `_fit` inside one compiled function."""
        raise NotImplementedError

    def _bc_weight(self) -> Any:
        return self._cloning.weight(self.train_step_counter)

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        common.check_time_axis(self, experience)
        samples = self._standardized(self._samples(experience, weights))
        terms = self._policy_terms(samples, None)
        return self._loss_info([self._value_loss(samples, training=False), *terms])

    def _samples(self, experience: Trajectory, weights: Any) -> Samples:
        """Makes one sequence of each row. The last frame only gives a value to bootstrap from."""
        outer_shape = static_shape(experience.step_type)
        actor_state = experience.policy_info.get("memory", ())
        values, critic_state = tf.zeros(outer_shape), ()
        if self._critic is not None:
            values, critic_state = _rollout_values(self._critic, experience, actor_state)
            values = self._value_normalizer.denormalize(values)
        advantage = returns.advantages(
            experience.reward[:, :-1],
            self._config.discount_factor * experience.discount[:, :-1],
            experience.next_step_type[:, :-1] == LAST,
            values,
            self._lambda,
        )
        codec = self._actor.head.codec
        frames = (
            experience.observation,
            experience.step_type,
            actor_state,
            critic_state,
            tf.reshape(codec.flatten(experience.action), [*outer_shape, codec.width]),
            experience.policy_info["log_probability"],
        )
        weight = common.frame_weights(experience.step_type, weights)[:, :-1]
        steps = tf.nest.map_structure(lambda x: x[:, :-1], frames)
        return Samples._make((*steps, advantage, advantage + values[:, :-1], weight))

    def _standardized(self, samples: Samples) -> Samples:
        """Standardises the advantages, so that the scale of the reward does not matter."""
        mean, variance = weighted_moments(flat(samples.advantage), flat(samples.weight))
        return samples._replace(advantage=(samples.advantage - mean) / (tf.sqrt(variance) + 1e-8))

    def _track_observations(self, samples: Samples, normalizer: Normalizer | None) -> None:
        """Adds the observations to `normalizer`, unless demonstrations fix the statistics."""
        if not self._cloning.fixes_statistics:
            self._actor.preprocessor.update(samples.observation, samples.weight, normalizer)

    def _value_loss(self, batch: Samples, *, training: bool = True) -> tf.Tensor:
        if self._critic is None:
            return tf.constant(0.0)
        values = self._critic(
            batch.observation,
            _flat_state(batch.actor_state, batch.step_type),
            batch.step_type,
            _first(batch.critic_state),
            training=training,
        )
        target = self._value_normalizer.normalize(flat(batch.value_target))
        return weighted_mean(tf.square(values - target), flat(batch.weight))

    def _surrogate(self, log_probability: tf.Tensor, batch: Samples) -> tf.Tensor:
        """Returns each step's loss, whose gradient is the negative policy gradient.

        A step that an older policy collected is weighted by the ratio of the probabilities, up to
        1 (Espeholt et al. 2018).
        """
        ratio = tf.exp(tf.minimum(log_probability - flat(batch.log_probability), 0.0))
        return -tf.stop_gradient(ratio) * log_probability * flat(batch.advantage)

    def _policy_terms(self, batch: Samples, expert_indices: tf.Tensor | None) -> list[tf.Tensor]:
        """Returns the surrogate loss, the cloning loss, the entropy and the KL estimate."""
        actor, weight = self._actor, flat(batch.weight)
        # Dropout or batch statistics would make the ratio differ from 1 before any update.
        output = actor(batch.observation, batch.step_type, _first(batch.actor_state))
        action = tf.reshape(batch.action, [-1, actor.head.codec.width])
        log_probability = actor.head.log_prob(output, action)
        log_ratio = log_probability - flat(batch.log_probability)
        return [
            weighted_mean(self._surrogate(log_probability, batch), weight),
            self._cloning.loss(actor, expert_indices),
            weighted_mean(actor.head.entropy(output), weight),
            weighted_mean(likelihoods.kl_estimate(log_ratio), weight),
        ]

    def _critic_objective(self, batch: Samples) -> tuple[tf.Tensor, tf.Tensor]:
        loss = self._value_loss(batch)
        return loss, loss[None]

    def _actor_objective(
        self, batch: Samples, expert_indices: tf.Tensor, bc_weight: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        terms = self._policy_terms(batch, expert_indices)
        return self._policy_loss(*terms[:3], bc_weight=bc_weight), tf.stack(terms)

    def _policy_loss(self, *terms: tf.Tensor, bc_weight: Any) -> tf.Tensor:
        surrogate, bc_loss, entropy = terms
        return surrogate + bc_weight * bc_loss - self._config.entropy_regularization * entropy

    def _loss_info(self, metrics: Sequence[tf.Tensor]) -> LossInfo:
        policy_loss = self._policy_loss(*metrics[1:4], bc_weight=self._bc_weight())
        return LossInfo(policy_loss + metrics[0], PolicyGradientLossInfo(*metrics))


def _first(state: Any) -> Any:
    return tf.nest.map_structure(lambda x: x[:, 0], state)


def _flat_state(state: Any, step_type: tf.Tensor) -> tf.Tensor:
    """Returns the policy's memory with one row for each step, as the built-in critic reads it."""
    rank = step_type.shape.rank
    parts = [tf.reshape(x, [-1, x.shape[rank:].num_elements()]) for x in tf.nest.flatten(state)]
    return tf.concat(parts, -1) if parts else tf.zeros([tf.size(step_type), 0])


def _rollout_values(critic: Critic, experience: Trajectory, actor_state: Any) -> tuple[Any, Any]:
    """Returns the values, [B, T], and a recurrent critic's state before each step."""
    observation, step_type = experience.observation, experience.step_type
    if not critic.is_recurrent:
        values = critic(observation, _flat_state(actor_state, step_type))
        return tf.reshape(values, tf.shape(step_type)), ()

    def swapped(nest: Any) -> Any:
        return tf.nest.map_structure(lambda x: tf.experimental.numpy.swapaxes(x, 0, 1), nest)

    def step(previous: Any, frame: Any) -> Any:
        (seen, kind, memory), before = frame, previous[2]
        value, after = critic.unroll(seen, _flat_state(memory, kind), kind[:, None], before)
        return tf.reshape(value, tf.shape(previous[0])), before, after

    rows = static_shape(step_type)[0]
    empty = zeros_of(critic.encoder.state_spec, rows)
    frames = swapped((observation, step_type, actor_state))
    return swapped(tf.scan(step, frames, (tf.zeros([rows]), empty, empty))[:2])
