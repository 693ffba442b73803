"""The agent that trains any generator on any reward."""

import dataclasses
import functools
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs.tensor_spec import from_spec

from tfgail.agents import common
from tfgail.agents.base import ActorAgent, Agent
from tfgail.agents.cloning.generator import Cloning, CloningConfig
from tfgail.agents.episode_ends import bootstrapping, call_with_true_ends
from tfgail.agents.experience import Experience, rewards_of, with_rewards, without_rewards
from tfgail.agents.random_stream import RandomStream
from tfgail.agents.rewards.base import Reward, RewardFactory
from tfgail.agents.rewards.scale import RewardScale
from tfgail.agents.rewards.task import TaskReward
from tfgail.agents.stock import traits_of
from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.core.traits import Traits
from tfgail.core.transitions import Transitions
from tfgail.ops.moments import weighted_mean


class RewardLossInfo(NamedTuple):
    """`reward` and `generator` are the `extra` of those two parts' own losses."""

    reward_loss: tf.Tensor
    generator_loss: tf.Tensor
    reward_mean: tf.Tensor
    reward: Any
    generator: Any


class RewardAgent(Agent):
    """Trains a generator on a `Reward` in place of the one in its experience.

    `train` takes whatever the generator takes. It scores the experience, updates the reward, and
    then trains the generator on those scores. The policies, specs and step counter are the
    generator's.

    Args:
        generator: A reinforcement learner: one of tfgail's agents or one of TF-Agents'.
        demonstrations: The expert's episodes, for the reward and for `bc_steps`.
        reward: A subclass of `tfgail.Reward`, or a function that makes one from the generator and
            the demonstrations.
        normalize_rewards: Whether to divide by the running standard deviation of the discounted
            return. For a generator with a replay, it is estimated from single rewards.
        normalization_updates: If given, that estimate is frozen after this many calls of `train`.
        discount_factor: The gamma of that return; by default the generator's, or else 0.99.
        bc_steps: For one of TF-Agents' agents as the generator, the number of gradient steps of
            behavioural cloning that `initialize` takes. tfgail's have this argument themselves.
    """

    def __init__(
        self,
        generator: TFAgent | None = None,
        demonstrations: Demonstrations | None = None,
        *,
        reward: RewardFactory = TaskReward,
        normalize_rewards: bool = False,
        normalization_updates: int | None = None,
        discount_factor: float | None = None,
        bc_steps: int = 0,
    ) -> None:
        generator = _checked(type(self).__name__, generator)
        super().__init__(
            generator.time_step_spec,
            generator.action_spec,
            generator.policy,
            generator.collect_policy,
            generator.train_sequence_length,
            training_data_spec=generator.training_data_spec,
            train_step_counter=generator.train_step_counter,
        )
        self._generator = generator
        gamma = traits_of(generator).discount_factor if discount_factor is None else discount_factor
        check_numbers(0, 1, discount_factor=gamma)
        check_integers(0, normalization_updates=normalization_updates or 0)
        is_factory = callable(reward) and not isinstance(reward, Reward)
        made = reward(generator, demonstrations) if is_factory else None
        if not isinstance(made, Reward):
            raise UserError(
                "reward must be a subclass of tfgail.Reward, or a function that makes one from the "
                f"generator and the demonstrations, not {reward!r}."
            )
        self._reward, self._reward_scale = made, None
        if normalize_rewards:
            is_sampled = generator.train_sequence_length is not None
            self._reward_scale = RewardScale(gamma, normalization_updates, sampled=is_sampled)
        self._pretraining = _pretraining(generator, CloningConfig(demonstrations, bc_steps))
        self._compiled_step = tf.function(self._score_and_learn, autograph=False)

    @property
    def generator(self) -> TFAgent:
        """The reinforcement learner that it wraps."""
        return self._generator

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        inner, reward = traits_of(self._generator), self._reward
        return dataclasses.replace(
            inner,
            learns_from_reward=reward.reads_task_reward,
            generator=self._generator,
            observation_fn=reward.observation_fn,
            on_warm_start=self._on_warm_start,
            holds_last_state=reward.holds_last_state,
            exports={**inner.exports, **reward.exports()},
            initial_variables=reward.initial_variables(),
        )

    def stored_parts(self) -> dict[str, Any]:
        return {
            "generator": self._generator,
            "reward": self._reward,
            "reward_scale": self._reward_scale,
            "pretraining": self._pretraining,
        }

    def rewards(self, experience: Experience) -> tf.Tensor:
        """Returns the rewards that the generator would be given now, with 0 on boundaries."""
        rewards = self._unscaled_rewards(*self._visible(experience))
        return self._reward_scale(rewards) if self._reward_scale else rewards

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
        rewards, learned, reward_mean = self._compiled_step(*self._visible(experience), weights)
        train = functools.partial(self._generator.train, **kwargs)
        rewarded = with_rewards(experience, rewards)
        inner = call_with_true_ends(self._generator, train, rewarded, weights)
        return self._loss_info(learned, inner, reward_mean)

    def _loss(
        self, experience: Experience, weights: Any, training: bool = False, **kwargs: Any
    ) -> LossInfo:
        steps, step_type, _ = self._visible(experience)
        rewards, counted = self.rewards(experience), common.frame_weights(step_type, weights)
        loss = functools.partial(self._generator.loss, training=training, **kwargs)
        rewarded = with_rewards(experience, rewards)
        inner = call_with_true_ends(self._generator, loss, rewarded, weights)
        learned = self._reward.loss(steps, counted)
        return self._loss_info(learned, inner, weighted_mean(rewards, counted))

    def _loss_info(self, learned: LossInfo, inner: LossInfo, reward_mean: tf.Tensor) -> LossInfo:
        extra = RewardLossInfo(learned.loss, inner.loss, reward_mean, learned.extra, inner.extra)
        return LossInfo(learned.loss + inner.loss, extra)

    def _visible(self, experience: Experience) -> tuple[Transitions, tf.Tensor, tf.Tensor | None]:
        """Returns the steps, their types and, only if the reward may read it, the task's reward."""
        steps, step_type = without_rewards(experience, paired=self._reward.reads_next_observation)
        return steps, step_type, rewards_of(experience) if self._reward.reads_task_reward else None

    def _score_and_learn(
        self, steps: Transitions, step_type: tf.Tensor, task_reward: Any, weights: Any
    ) -> tuple[tf.Tensor, LossInfo, tf.Tensor]:
        weights = common.frame_weights(step_type, weights)
        rewards = self._unscaled_rewards(steps, step_type, task_reward)
        if self._reward_scale:
            self._reward_scale.update(rewards, step_type, weights)
            rewards = self._reward_scale(rewards)
        return rewards, self._reward.update(steps, weights), weighted_mean(rewards, weights)

    def _unscaled_rewards(self, steps: Transitions, step_type: Any, task_reward: Any) -> tf.Tensor:
        rewards = tf.convert_to_tensor(self._reward(steps, task_reward))
        if not rewards.shape.is_compatible_with(step_type.shape):
            raise UserError(
                f"{type(self._reward).__name__} must give one reward for each step, with shape "
                f"{step_type.shape}, not {rewards.shape}."
            )
        return tf.where(ends.is_step(step_type), tf.cast(rewards, tf.float32), 0.0)


def _checked(name: str, generator: Any) -> TFAgent:
    if generator is None:
        raise UserError(f"{name} needs a generator: a TFAgent such as tfgail.PPOAgent.")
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
