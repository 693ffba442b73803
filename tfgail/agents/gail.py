"""Generative adversarial imitation learning (Ho and Ermon 2016) around any `TFAgent`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
from tf_agents.agents.behavioral_cloning.behavioral_cloning_agent import BehavioralCloningAgent
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories.trajectory import Trajectory, Transition

from tfgail.agents import common
from tfgail.agents.adversary import Adversary, Verdict
from tfgail.agents.bc import BCAgent
from tfgail.agents.descent import Descent, adam
from tfgail.agents.expert import ExpertSteps
from tfgail.agents.reward_scale import RewardScale
from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers
from tfgail.core.transitions import Transitions
from tfgail.networks.discriminator import Discriminator
from tfgail.ops import adversarial
from tfgail.ops.moments import weighted_mean

Experience: TypeAlias = Trajectory | Transition


class GAILLossInfo(NamedTuple):
    """`total_loss` is the sum of the two before it. `generator` is the generator's own `extra`."""

    discriminator_loss: tf.Tensor
    generator_loss: tf.Tensor
    total_loss: tf.Tensor
    expert_accuracy: tf.Tensor
    policy_accuracy: tf.Tensor
    reward_mean: tf.Tensor
    generator: Any


class GAILAgent(TFAgent):
    """Trains a generator on a discriminator's reward in place of the environment's.

    `train` takes whatever the generator takes. It scores the experience with the discriminator as
    it stands, updates the discriminator, and then trains the generator on those scores. The
    policies, specs and step counter are the generator's.

    Args:
        generator: A reinforcement learner.
        demonstrations: The expert's episodes.
        reward: "-log(1-D)", "log(D)" or "logit", where D is the probability of "expert".
        normalize_rewards: Divides by the running standard deviation of the discounted return.
        absorbing_states: Scores the state after a termination like any other, and measures every
            reward from that score, so that the reward's sign favours neither ending nor lasting.
        discount_factor: The gamma of `normalize_rewards`. By default the generator's, or else 0.99.
        discriminator_layers: The widths of the hidden layers.
        discriminator_learning_rate: Of the default optimiser, Adam.
        discriminator_optimizer: Replaces the default.
        discriminator_batch_size: The most samples from each side in one gradient step.
        discriminator_updates: Gradient steps in one `train`; by default, two passes' worth.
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
        absorbing_states: bool = True,
        discount_factor: float | None = None,
        discriminator_layers: Sequence[int] = (64, 64),
        discriminator_learning_rate: float = 1e-3,
        discriminator_optimizer: Any = None,
        discriminator_batch_size: int = 1024,
        discriminator_updates: int | None = None,
        gradient_penalty: float = 1.0,
        gradient_clipping: float | None = 10.0,
    ) -> None:
        tf.Module.__init__(self)
        generator = _checked(generator)
        if demonstrations is None:
            raise UserError(
                "GAILAgent needs demonstrations, from tfgail.load_demonstrations(path)."
            )
        forms = {name.lower(): form for name, form in adversarial.REWARDS.items()}
        reward_of = forms.get(str(reward).replace(" ", "").lower())
        if reward_of is None:
            raise UserError(f"reward must be one of {list(adversarial.REWARDS)}, not {reward!r}.")
        gamma = _gamma_of(generator) if discount_factor is None else discount_factor
        check_numbers(0, 1, discount_factor=gamma)
        check_numbers(
            0,
            discriminator_learning_rate=discriminator_learning_rate,
            gradient_penalty=gradient_penalty,
        )
        check_integers(1, discriminator_batch_size=discriminator_batch_size)
        if discriminator_updates is not None:
            check_integers(1, discriminator_updates=discriminator_updates)
        check_limits(gradient_clipping=gradient_clipping)

        task = generator.time_step_spec.observation, generator.action_spec
        self._generator = generator
        discriminator = Discriminator(*task, discriminator_layers)
        optimizer = discriminator_optimizer or adam(discriminator_learning_rate)
        self._adversary = Adversary(
            discriminator,
            ExpertSteps(demonstrations, *task),
            Descent(optimizer, discriminator.trainable_variables, gradient_clipping),
            reward_of=reward_of,
            absorbing_states=absorbing_states,
            batch_size=discriminator_batch_size,
            updates=discriminator_updates,
            gradient_penalty=gradient_penalty,
        )
        self._reward_scale = RewardScale(gamma) if normalize_rewards else None
        self._learn = tf.function(self._score_and_learn, autograph=False, reduce_retracing=True)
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
        steps, step_type = _steps(experience)
        rewards = self._unscaled_rewards(steps, step_type)
        return self._reward_scale(rewards) if self._reward_scale else rewards

    def _initialize(self) -> None:
        self._generator.initialize()

    def _preprocess_sequence(self, experience: Experience) -> Any:
        return self._generator.preprocess_sequence(_relabel(experience, self.rewards(experience)))

    def _train(self, experience: Experience, weights: Any, **kwargs: Any) -> LossInfo:
        steps, step_type = _steps(experience)
        rewards, verdict = self._learn(steps, step_type, weights)
        inner = self._generator.train(_relabel(experience, rewards), weights=weights, **kwargs)
        return _loss_info(verdict, inner, rewards, step_type)

    def _loss(
        self, experience: Experience, weights: Any, training: bool = False, **kwargs: Any
    ) -> LossInfo:
        steps, step_type = _steps(experience)
        rewards = self.rewards(experience)
        verdict = self._adversary.verdict(steps, common.frame_weights(step_type, weights))
        inner = self._generator.loss(_relabel(experience, rewards), weights, training, **kwargs)
        return _loss_info(verdict, inner, rewards, step_type)

    def _score_and_learn(
        self, steps: Transitions, step_type: tf.Tensor, weights: Any
    ) -> tuple[tf.Tensor, Verdict]:
        weights = common.frame_weights(step_type, weights)
        rewards = self._unscaled_rewards(steps, step_type)
        if self._reward_scale:
            self._reward_scale.update(rewards, step_type, weights)
            rewards = self._reward_scale(rewards)
        return rewards, self._adversary.update(steps, weights)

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
    if tf.nest.is_nested(reward_spec) or reward_spec.shape.rank:
        raise UserError(f"The generator must take one reward a step, not {reward_spec}.")
    return generator


def _gamma_of(generator: TFAgent) -> float:
    """TF-Agents has no public name for it, and its agents use one of two private ones."""
    return float(getattr(generator, "_discount_factor", getattr(generator, "_gamma", 0.99)))


def _steps(experience: Experience) -> tuple[Transitions, tf.Tensor]:
    """Returns the experience without its rewards, and each frame's step type."""
    if isinstance(experience, Trajectory):
        now, action = experience, experience.action
        terminated = ends.is_termination(experience.next_step_type, experience.discount)
    elif isinstance(experience, Transition):
        now, action, later = experience[0], experience[1].action, experience[2]
        terminated = ends.is_termination(later.step_type, later.discount)
    else:
        raise UserError(
            f"Experience must be a Trajectory or a Transition, not a {type(experience).__name__}."
        )
    return Transitions(now.observation, action, terminated), tf.convert_to_tensor(now.step_type)


def _relabel(experience: Experience, rewards: tf.Tensor) -> Experience:
    if isinstance(experience, Trajectory):
        return experience._replace(reward=rewards)
    return experience._replace(
        time_step=experience.time_step._replace(reward=tf.zeros_like(rewards)),
        next_time_step=experience.next_time_step._replace(reward=rewards),
    )


def _loss_info(verdict: Verdict, inner: LossInfo, rewards: tf.Tensor, step_type: Any) -> LossInfo:
    total = verdict.loss + inner.loss
    extra = GAILLossInfo(
        verdict.loss,
        inner.loss,
        total,
        verdict.expert_accuracy,
        verdict.policy_accuracy,
        weighted_mean(rewards, common.frame_weights(step_type, None)),
        inner.extra,
    )
    return LossInfo(total, extra)
