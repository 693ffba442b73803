"""Generative adversarial imitation learning (Ho and Ermon 2016) around any `TFAgent`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs.tensor_spec import from_spec

from tfgail.agents import common
from tfgail.agents.base import ActorAgent, Agent
from tfgail.agents.cloning.generator import Cloning, CloningConfig
from tfgail.agents.discriminator_learner import (
    DiscriminatorConfig,
    DiscriminatorLearner,
    DiscriminatorLossInfo,
)
from tfgail.agents.episode_ends import bootstrapping, call_with_true_ends
from tfgail.agents.experience import Experience, with_rewards, without_rewards
from tfgail.agents.expert import ExpertSteps
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.reward_scale import RewardScale
from tfgail.agents.stock import traits_of
from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations, metadata_of
from tfgail.core.errors import UserError, check_integers, check_numbers, chosen, notice
from tfgail.core.traits import Traits
from tfgail.core.transitions import Transitions
from tfgail.data.terminations import with_last_state_held
from tfgail.networks import discriminator as discriminators
from tfgail.networks.builder import EncoderFactory, NetworkBuilder
from tfgail.networks.encoders.convolutional import ConvolutionalEncoder
from tfgail.networks.mlp import MLP
from tfgail.networks.preprocessor import Preprocessor
from tfgail.ops.moments import weighted_mean

# The discriminator is saturated once it is this accurate on both sides for this many updates.
_SATURATED_ACCURACY, _SATURATED_UPDATES = 0.99, 30


class GAILLossInfo(NamedTuple):
    """`total_loss` is the sum of the two before it. `generator` is the generator's own `extra`."""

    discriminator_loss: tf.Tensor
    generator_loss: tf.Tensor
    total_loss: tf.Tensor
    expert_accuracy: tf.Tensor
    policy_accuracy: tf.Tensor
    reward_mean: tf.Tensor
    generator: Any


class GAILAgent(Agent):
    """Trains a generator on a discriminator's reward in place of the environment's.

    `train` takes whatever the generator takes. It scores the experience with the current
    discriminator, updates the discriminator, and then trains the generator on those scores. The
    policies, specs and step counter are the generator's.

    Args:
        generator: A reinforcement learner: one of tfgail's agents or one of TF-Agents'.
        demonstrations: The expert's episodes.
        reward: "-log(1-D)", "log(D)" or "logit", where D is the probability of "expert".
        normalize_rewards: Whether to divide by the running standard deviation of the discounted
            return. For a generator with a replay, it is estimated from single rewards.
        normalization_updates: If given, that estimate is frozen after this many calls of `train`.
        discount_factor: The gamma of that return; by default the generator's, or else 0.99.
        absorbing_states: Whether to score the state after a termination like any other, and measure
            every reward from that score, so that the reward's sign favours neither ending an
            episode nor prolonging it.
        hold_last_state: Whether each demonstration ends at a goal in which the expert would stay,
            as people's recordings do. Its last state is then repeated, and it counts as terminated.
        discriminator_inputs: "state_action", or without the expert's actions "state" or
            "state_next_state".
        observation_fn: A TensorFlow function from a batch of observations to what the
            discriminator sees in their place.
        observation_statistics: What standardises both sides' observations: "demonstrations", fixed
            at the start, or "policy", which follows the generator's experience.
        discriminator_layers: The widths of the discriminator's hidden layers.
        discriminator_activation: "tanh", "relu", "elu" or "silu".
        orthogonal_initialization: Whether hidden layers start orthogonal, or else as Glorot's do.
        spectral_normalization: Whether each dense layer's greatest singular value is held to 1.
        discriminator_network: A TF-Agents `Network` in place of the built-in one and the five
            settings above, or a class or function that makes one from the input's spec. It maps
            (observation, action), observation or (observation, next observation), as
            `discriminator_inputs` says, to the logit of "expert".
        discriminator_learning_rate: The learning rate of the default optimiser, Adam.
        discriminator_optimizer: An optimiser for the discriminator in place of the default.
        discriminator_batch_size: The most samples from each side in one gradient step.
        discriminator_updates: The number of gradient steps on random samples in each update; by
            default, as many as two passes over the experience would take.
        discriminator_epochs: In place of that, the number of shuffled passes over the experience.
        discriminator_interval: The number of calls of `train` between discriminator updates.
        discriminator_augmentation: Training shifts both sides' images at random, by up to this
            fraction of their size.
        gradient_penalty: The weight of the penalty on the discriminator's gradient at random
            interpolations of expert and policy samples.
        gradient_clipping: The greatest global norm of the discriminator's gradients, or None.
        discriminator_encoder: A subclass of `tfgail.Encoder`, or a function that makes one from
            the features' specs. By default images pass through convolutions.
        bc_steps: For one of TF-Agents' agents as the generator, the number of gradient steps of
            behavioural cloning that `initialize` takes. tfgail's have this argument themselves.

    Raises:
        ValueError: The generator or the demonstrations are missing or unusable.
    """

    def __init__(
        self,
        generator: TFAgent | None = None,
        demonstrations: Demonstrations | None = None,
        *,
        reward: str = "-log(1-D)",
        normalize_rewards: bool = False,
        normalization_updates: int | None = None,
        discount_factor: float | None = None,
        absorbing_states: bool = True,
        discriminator_inputs: str = "state_action",
        observation_fn: Callable[[Any], Any] | None = None,
        observation_statistics: str = "demonstrations",
        discriminator_layers: Sequence[int] = (64, 64),
        discriminator_activation: str = "tanh",
        orthogonal_initialization: bool = True,
        spectral_normalization: bool = False,
        discriminator_network: Any = None,
        discriminator_learning_rate: float = 1e-3,
        discriminator_optimizer: Any = None,
        discriminator_batch_size: int = 1024,
        discriminator_updates: int | None = None,
        discriminator_epochs: int | None = None,
        discriminator_interval: int = 1,
        gradient_penalty: float = 1.0,
        gradient_clipping: float | None = 10.0,
        discriminator_encoder: EncoderFactory | None = None,
        bc_steps: int = 0,
        hold_last_state: bool = False,
        discriminator_augmentation: float = 0.0,
    ) -> None:
        config = common.config_from(DiscriminatorConfig, locals())
        generator = _checked(generator)
        if not isinstance(demonstrations, Demonstrations):
            raise UserError(
                f"{type(self).__name__} needs demonstrations, from tfgail.load_demonstrations."
            )
        super().__init__(
            generator.time_step_spec,
            generator.action_spec,
            generator.policy,
            generator.collect_policy,
            generator.train_sequence_length,
            training_data_spec=generator.training_data_spec,
            train_step_counter=generator.train_step_counter,
        )
        self._generator, traits = generator, traits_of(generator)
        self._gamma = traits.discount_factor if discount_factor is None else discount_factor
        check_numbers(0, 1, discount_factor=self._gamma)
        check_integers(0, normalization_updates=normalization_updates or 0)
        check_integers(1, discriminator_interval=discriminator_interval)
        observation_spec, action_spec = from_spec(
            (generator.time_step_spec.observation, generator.action_spec)
        )
        encoder = functools.partial(ConvolutionalEncoder, activation=discriminator_activation)
        preprocessor = Preprocessor(observation_spec, observation_fn)
        preprocessor.use_angles(metadata_of(demonstrations).angles)
        make_mlp = functools.partial(
            MLP,
            hidden=discriminator_layers,
            outputs=1,
            output_gain=0.01,
            activation=discriminator_activation,
            orthogonal=orthogonal_initialization,
            spectral_norm=spectral_normalization,
        )
        kinds = discriminators.INPUT_KINDS
        discriminator = self._make_discriminator(
            NetworkBuilder(preprocessor, action_spec, discriminator_encoder or encoder),
            kinds[chosen("discriminator_inputs", discriminator_inputs, kinds)],
            make_mlp,
            discriminator_network,
        )
        self._paired = discriminator.kind.next_observation
        read_actions = action_spec if discriminator.kind.action else None
        self._holds_last_state = hold_last_state
        shown = with_last_state_held(demonstrations) if hold_last_state else demonstrations
        expert = ExpertSteps(shown, observation_spec, read_actions, paired=self._paired)
        self._learner = DiscriminatorLearner(discriminator, expert, config)
        self._reward_scale = None
        if normalize_rewards:
            is_sampled = generator.train_sequence_length is not None
            self._reward_scale = RewardScale(self._gamma, normalization_updates, sampled=is_sampled)
        self._pretraining = _pretraining(generator, CloningConfig(demonstrations, bc_steps))
        self._interval = discriminator_interval
        self._calls = tf.Variable(0, dtype=tf.int64, trainable=False, name="calls")
        self._metrics = tf.Variable(tf.zeros(3), trainable=False, name="metrics")
        self._saturated_updates = tf.Variable(0, trainable=False, name="saturated_updates")
        self._compiled_step = tf.function(self._score_and_learn, autograph=False)

    @property
    def generator(self) -> TFAgent:
        """The reinforcement learner that it wraps."""
        return self._generator

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        preprocessor = self._learner.discriminator.preprocessor
        return dataclasses.replace(
            traits_of(self._generator),
            learns_from_reward=False,
            generator=self._generator,
            observation_fn=preprocessor.observation_fn,
            on_warm_start=self._on_warm_start,
            holds_last_state=self._holds_last_state,
        )

    def stored_parts(self) -> dict[str, Any]:
        return {
            "generator": self._generator,
            "discriminator": self._learner,
            "reward_scale": self._reward_scale,
            "pretraining": self._pretraining,
            "calls": self._calls,
            "metrics": self._metrics,
            "saturated_updates": self._saturated_updates,
        }

    def rewards(self, experience: Experience) -> tf.Tensor:
        """Returns the rewards that the generator would be given now, with 0 on boundaries."""
        rewards = self._unscaled_rewards(*without_rewards(experience, paired=self._paired))
        return self._reward_scale(rewards) if self._reward_scale else rewards

    def _make_discriminator(
        self,
        builder: NetworkBuilder,
        kind: discriminators.InputKind,
        make_mlp: Callable[[int], MLP],
        network: Any,
    ) -> discriminators.Discriminator:
        arguments = builder.preprocessor, builder.action_spec, kind
        if network is None:
            return discriminators.GAILDiscriminator(*arguments, builder.encoder, make_mlp)
        return discriminators.NetworkDiscriminator(*arguments, network)

    def _initialize(self) -> None:
        if self._pretraining:
            self._pretraining[0].pretrain()
        self._generator.initialize()

    def _on_warm_start(self) -> None:
        if self._pretraining:
            self._pretraining[0].skip_pretraining()
        traits_of(self._generator).on_warm_start()

    def _preprocess_sequence(self, experience: Experience) -> Any:
        rewarded = with_rewards(experience, self.rewards(experience))
        with bootstrapping(self._generator):
            return self._generator.preprocess_sequence(rewarded)

    def _update(self, experience: Experience, weights: Any, **kwargs: Any) -> LossInfo:
        steps, step_type = without_rewards(experience, paired=self._paired)
        rewards, metrics, reward_mean = self._compiled_step(steps, step_type, weights)
        train = functools.partial(self._generator.train, **kwargs)
        rewarded = with_rewards(experience, rewards)
        inner = call_with_true_ends(self._generator, train, rewarded, weights)
        return _loss_info(metrics, inner, reward_mean)

    def _loss(
        self, experience: Experience, weights: Any, training: bool = False, **kwargs: Any
    ) -> LossInfo:
        steps, step_type = without_rewards(experience, paired=self._paired)
        rewards, counted = self.rewards(experience), common.frame_weights(step_type, weights)
        loss = functools.partial(self._generator.loss, training=training, **kwargs)
        rewarded = with_rewards(experience, rewards)
        inner = call_with_true_ends(self._generator, loss, rewarded, weights)
        return _loss_info(
            self._learner.loss(steps, counted), inner, weighted_mean(rewards, counted)
        )

    def _score_and_learn(
        self, steps: Transitions, step_type: tf.Tensor, weights: Any
    ) -> tuple[tf.Tensor, DiscriminatorLossInfo, tf.Tensor]:
        weights = common.frame_weights(step_type, weights)
        rewards = self._unscaled_rewards(steps, step_type)
        if self._reward_scale:
            self._reward_scale.update(rewards, step_type, weights)
            rewards = self._reward_scale(rewards)

        def learn() -> None:
            metrics = self._learner.update(steps, weights)
            self._warn_once_if_saturated(metrics)
            self._metrics.assign(tf.stack(metrics))

        tf.cond(self._calls % self._interval == 0, learn, lambda: None)
        self._calls.assign_add(1)
        latest = DiscriminatorLossInfo(*tf.unstack(self._metrics))
        return rewards, latest, weighted_mean(rewards, weights)

    def _unscaled_rewards(self, steps: Transitions, step_type: tf.Tensor) -> tf.Tensor:
        return tf.where(ends.is_step(step_type), self._learner.rewards(steps), 0.0)

    def _warn_once_if_saturated(self, metrics: DiscriminatorLossInfo) -> None:
        accuracy, count = tf.minimum(*metrics[1:]), self._saturated_updates
        is_counted = (accuracy > _SATURATED_ACCURACY) | (count >= _SATURATED_UPDATES)
        is_due = count.assign(tf.where(is_counted, count + 1, 0)) == _SATURATED_UPDATES
        tf.cond(is_due, _warn_of_saturation, lambda: None)


def _warn_of_saturation() -> None:
    message = (
        f"The discriminator has been over {_SATURATED_ACCURACY:.0%} right on both sides for "
        f"{_SATURATED_UPDATES} updates, so its reward may say little. If the policy does not "
        "improve, raise gradient_penalty, or check that the demonstrations come from this "
        "environment."
    )
    tf.py_function(lambda: notice(message), [], [])


def _checked(generator: Any) -> TFAgent:
    if generator is None:
        raise UserError("GAILAgent needs a generator: a TFAgent such as tfgail.PPOAgent.")
    if not isinstance(generator, TFAgent):
        raise UserError(
            f"The generator must be a TFAgent instance, such as tfgail.PPOAgent(time_step_spec, "
            f"action_spec), not {generator!r}."
        )
    if traits_of(generator).learns_from_reward is False:
        raise UserError(
            f"A {type(generator).__name__} cannot be the generator: it ignores the rewards that it "
            "is given. Use a reinforcement learner such as tfgail.PPOAgent."
        )
    reward_spec = generator.time_step_spec.reward
    if tf.nest.is_nested(reward_spec) or len(reward_spec.shape):
        raise UserError(f"The generator must take one reward a step, not {reward_spec}.")
    return generator


def _pretraining(generator: TFAgent, config: CloningConfig) -> tuple[Cloning, RandomStream] | None:
    if not config.bc_steps:
        return None
    name, make_actor = type(generator).__name__, traits_of(generator).actor
    if isinstance(generator, ActorAgent):
        raise UserError(f"tfgail's {name} has a BC start of its own: set its bc_steps instead.")
    if make_actor is None:
        raise UserError(
            f"{name} has no policy network that tfgail can clone into, so set bc_steps to 0. A BC "
            "start works with TF-Agents' PPO, REINFORCE, DQN, DDPG, TD3 and SAC."
        )
    random, spec = RandomStream(), from_spec(generator.time_step_spec.observation)
    return Cloning(make_actor(), spec, config, random), random


def _loss_info(metrics: DiscriminatorLossInfo, inner: LossInfo, reward_mean: tf.Tensor) -> LossInfo:
    total = metrics.loss + inner.loss
    return LossInfo(
        total, GAILLossInfo(metrics.loss, inner.loss, total, *metrics[1:], reward_mean, inner.extra)
    )
