"""Generative adversarial imitation learning (Ho and Ermon 2016) around any `TFAgent`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.networks.network import Network
from tf_agents.specs.tensor_spec import from_spec

from tfgail.agents import common
from tfgail.agents.adversary import Adversary, Rules, Verdict
from tfgail.agents.base import Agent
from tfgail.agents.bc import BCAgent
from tfgail.agents.experience import Experience, with_rewards, without_rewards
from tfgail.agents.expert import ExpertSteps
from tfgail.agents.reward_scale import RewardScale
from tfgail.agents.saturation import SaturationWatch
from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_numbers, chosen
from tfgail.core.transitions import Transitions
from tfgail.networks import discriminator as discriminators
from tfgail.networks.encoder import Encoder
from tfgail.networks.mlp import MLP
from tfgail.ops.moments import weighted_mean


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

    `train` takes whatever the generator takes. It scores the experience with the discriminator as
    it stands, updates the discriminator, and then trains the generator on those scores. The
    policies, specs and step counter are the generator's.

    Args:
        generator: A reinforcement learner.
        demonstrations: The expert's episodes.
        reward: "-log(1-D)", "log(D)" or "logit", where D is the probability of "expert".
        normalize_rewards: Divides by the running standard deviation of the discounted return.
        normalization_updates: Freezes that deviation after this many calls of `train`.
        discount_factor: The gamma of that return. By default the generator's, or else 0.99.
        absorbing_states: Scores the state after a termination like any other, and measures every
            reward from that score, so that the reward's sign favours neither ending nor lasting.
        discriminator_inputs: "state_action", or without the expert's actions "state" or
            "state_next_state".
        observation_fn: A TensorFlow function from a batch of observations to what the
            discriminator sees in their place.
        observation_statistics: What standardises both sides' observations: "demonstrations", fixed
            at the start, or "policy", which follows the generator's experience.
        discriminator_layers: The widths of the hidden layers. Images pass convolutions first.
        discriminator_activation: "tanh", "relu", "elu" or "silu".
        orthogonal_initialization: Otherwise Glorot's. The last layer starts small either way.
        spectral_normalization: Holds each dense layer's greatest singular value to at most 1.
        discriminator_network: A `Network` in place of the built-in one and the five settings
            above. It maps (observation, action), observation or (observation, next observation),
            as `discriminator_inputs` says, to the logit of "expert".
        discriminator_learning_rate: Of the default optimiser, Adam.
        discriminator_optimizer: Replaces the default.
        discriminator_batch_size: The most samples from each side in one gradient step.
        discriminator_updates: Gradient steps on random samples; by default, two passes' worth.
        discriminator_epochs: In place of that, shuffled passes over the experience.
        discriminator_interval: The discriminator learns on every this many calls of `train`.
        gradient_penalty: The weight of the penalty on the discriminator's slope at random
            mixtures of expert and policy samples.
        gradient_clipping: The greatest joint norm of the discriminator's gradients, or None.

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
        discriminator_network: Network | None = None,
        discriminator_learning_rate: float = 1e-3,
        discriminator_optimizer: Any = None,
        discriminator_batch_size: int = 1024,
        discriminator_updates: int | None = None,
        discriminator_epochs: int | None = None,
        discriminator_interval: int = 1,
        gradient_penalty: float = 1.0,
        gradient_clipping: float | None = 10.0,
    ) -> None:
        tf.Module.__init__(self)
        self._generator = generator = _checked(generator)
        if demonstrations is None:
            raise UserError(
                f"{type(self).__name__} needs demonstrations, from tfgail.load_demonstrations."
            )
        self._discount_factor = _gamma_of(generator) if discount_factor is None else discount_factor
        check_numbers(0, 1, discount_factor=self._discount_factor)
        check_integers(0, normalization_updates=normalization_updates or 0)
        check_integers(1, discriminator_interval=discriminator_interval)
        rules = Rules(
            reward,
            absorbing_states,
            observation_statistics,
            discriminator_learning_rate,
            discriminator_batch_size,
            discriminator_updates,
            discriminator_epochs,
            gradient_penalty,
            gradient_clipping,
        )
        make_mlp = functools.partial(
            MLP,
            hidden=discriminator_layers,
            outputs=1,
            output_gain=0.01,
            activation=discriminator_activation,
            orthogonal=orthogonal_initialization,
            spectral_norm=spectral_normalization,
        )
        observation_spec, action_spec = from_spec(
            (generator.time_step_spec.observation, generator.action_spec)
        )
        inputs = chosen("discriminator_inputs", discriminator_inputs, discriminators.INPUTS)
        discriminator = self._make_discriminator(
            Encoder(observation_spec, observation_fn),
            action_spec,
            discriminators.INPUTS[inputs],
            make_mlp,
            discriminator_network,
        )
        self._paired = discriminator.reads.next_observation
        read_actions = action_spec if discriminator.reads.action else None
        expert = ExpertSteps(demonstrations, observation_spec, read_actions, paired=self._paired)
        self._adversary = Adversary(discriminator, expert, discriminator_optimizer, rules)
        self._reward_scale = None
        if normalize_rewards:
            self._reward_scale = RewardScale(self._discount_factor, normalization_updates)
        self._interval = discriminator_interval
        self._calls = tf.Variable(0, dtype=tf.int64, trainable=False, name="calls")
        self._verdict = tf.Variable(tf.zeros(3), trainable=False, name="verdict")
        self._saturation = SaturationWatch()
        self._learn = tf.function(self._score_and_learn, autograph=False)
        super().__init__(
            generator.time_step_spec,
            generator.action_spec,
            generator.policy,
            generator.collect_policy,
            generator.train_sequence_length,
            training_data_spec=generator.training_data_spec,
            train_step_counter=generator.train_step_counter,
        )

    @property
    def generator(self) -> TFAgent:
        return self._generator

    def rewards(self, experience: Experience) -> tf.Tensor:
        """The rewards that the generator would be given now; 0 on boundaries. Changes nothing."""
        rewards = self._unscaled_rewards(*without_rewards(experience, paired=self._paired))
        return self._reward_scale(rewards) if self._reward_scale else rewards

    def _make_discriminator(
        self,
        encoder: Encoder,
        action_spec: Any,
        reads: discriminators.Reads,
        make_mlp: Callable[[int], MLP],
        network: Network | None,
    ) -> discriminators.Discriminator:
        if network is None:
            return discriminators.PlainDiscriminator(encoder, action_spec, reads, make_mlp)
        return discriminators.UsersDiscriminator(encoder, action_spec, reads, network)

    def _initialize(self) -> None:
        self._generator.initialize()

    def _preprocess_sequence(self, experience: Experience) -> Any:
        return self._generator.preprocess_sequence(
            with_rewards(experience, self.rewards(experience))
        )

    def _train(self, experience: Experience, weights: Any, **kwargs: Any) -> LossInfo:
        steps, step_type = without_rewards(experience, paired=self._paired)
        rewards, verdict, reward_mean = self._learn(steps, step_type, weights)
        inner = self._generator.train(with_rewards(experience, rewards), weights=weights, **kwargs)
        return _loss_info(verdict, inner, reward_mean)

    def _loss(
        self, experience: Experience, weights: Any, training: bool = False, **kwargs: Any
    ) -> LossInfo:
        steps, step_type = without_rewards(experience, paired=self._paired)
        rewards, counted = self.rewards(experience), common.frame_weights(step_type, weights)
        inner = self._generator.loss(with_rewards(experience, rewards), weights, training, **kwargs)
        return _loss_info(
            self._adversary.verdict(steps, counted), inner, weighted_mean(rewards, counted)
        )

    def _score_and_learn(
        self, steps: Transitions, step_type: tf.Tensor, weights: Any
    ) -> tuple[tf.Tensor, Verdict, tf.Tensor]:
        weights = common.frame_weights(step_type, weights)
        rewards = self._unscaled_rewards(steps, step_type)
        if self._reward_scale:
            self._reward_scale.update(rewards, step_type, weights)
            rewards = self._reward_scale(rewards)

        def learn() -> None:
            verdict = self._adversary.update(steps, weights)
            self._saturation.see(verdict)
            self._verdict.assign(tf.stack(verdict))

        tf.cond(self._calls % self._interval == 0, learn, lambda: None)
        self._calls.assign_add(1)
        return rewards, Verdict(*tf.unstack(self._verdict)), weighted_mean(rewards, weights)

    def _unscaled_rewards(self, steps: Transitions, step_type: tf.Tensor) -> tf.Tensor:
        return tf.where(ends.is_step(step_type), self._adversary.rewards(steps), 0.0)


def _checked(generator: Any) -> TFAgent:
    if generator is None:
        raise UserError("GAILAgent needs a generator: a TFAgent such as tfgail.PPOAgent.")
    if not isinstance(generator, TFAgent):
        raise UserError(
            f"The generator must be a TFAgent instance, such as tfgail.PPOAgent(time_step_spec, "
            f"action_spec), not {generator!r}."
        )
    if isinstance(generator, BCAgent | BehavioralCloningAgent | GAILAgent):
        raise UserError(
            f"A {type(generator).__name__} cannot be the generator: it ignores the rewards that it "
            "is given. Use a reinforcement learner such as tfgail.PPOAgent."
        )
    reward_spec = generator.time_step_spec.reward
    if tf.nest.is_nested(reward_spec) or len(reward_spec.shape):
        raise UserError(f"The generator must take one reward a step, not {reward_spec}.")
    return generator


def _gamma_of(generator: TFAgent) -> float:
    """TF-Agents has no public name for it, and its agents use one of two private ones."""
    return float(getattr(generator, "_discount_factor", getattr(generator, "_gamma", 0.99)))


def _loss_info(verdict: Verdict, inner: LossInfo, reward_mean: tf.Tensor) -> LossInfo:
    total = verdict.loss + inner.loss
    return LossInfo(
        total, GAILLossInfo(verdict.loss, inner.loss, total, *verdict[1:], reward_mean, inner.extra)
    )
