"""What the agents that learn from a replay share: n-step targets and target networks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import ActorAgent
from tfgail.agents.cloning.generator import CloningConfig, InferenceSchedule
from tfgail.agents.description import actor_builder, task_features
from tfgail.agents.gradient_updater import compiled
from tfgail.core import specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST
from tfgail.core.errors import UserError, check_integers, check_numbers
from tfgail.core.features import TaskFeatures
from tfgail.core.traits import Traits
from tfgail.networks.action_codec import ActionCodec
from tfgail.networks.actor import Actor
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import ActorBuilder, EncoderFactory
from tfgail.networks.critic import Critic
from tfgail.networks.model import Model
from tfgail.networks.parts import Part
from tfgail.ops import returns
from tfgail.ops.moments import weighted_mean
from tfgail.storage.names import Module, named_variables

AnyModel = TypeVar("AnyModel", bound=Model)
_INFERENCE = InferenceSchedule(stages=500, early_updates=4, updates=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig:
    """The arguments that all off-policy agents take, which their docstrings describe."""

    demonstrations: Demonstrations | None
    bc_steps: int
    bc_weight: float
    bc_half_life: float | None
    infer_actions: bool
    encoder: EncoderFactory | None
    observation_fn: Callable[[Any], Any] | None
    sequence_length: int
    n_step: int
    learning_rate: float
    discount_factor: float
    target_update_tau: float
    train_step_counter: tf.Variable | None
    features: TaskFeatures | None
    actor_config: ActorConfig | None

    def __post_init__(self) -> None:
        check_integers(1, n_step=self.n_step, sequence_length=self.sequence_length)
        check_numbers(0, learning_rate=self.learning_rate)
        check_numbers(
            0, 1, discount_factor=self.discount_factor, target_update_tau=self.target_update_tau
        )

    def builder(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        layers: Sequence[int],
        *,
        batch_norm: bool = False,
        **fields: Any,
    ) -> ActorBuilder:
        """Returns the builder of the agent's networks, given further fields of `ActorConfig`."""
        stored = self.actor_config
        return actor_builder(
            stored,
            task_features(time_step_spec, action_spec, self.demonstrations, self.features, stored),
            encoder=self.encoder,
            projection=Part("mlp", layers=layers, activation="relu", batch_norm=batch_norm),
            observation_fn=self.observation_fn,
            **fields,
        )


class Batch(NamedTuple):
    """N steps, in B rows. Without memory N is B, and with memory each row is a whole window.

    Attributes:
        now: The observations and step types that the steps start from, as networks take them.
        action: The flat actions.
        reward: The discounted sum of up to n rewards.
        discount: The weight of the value to bootstrap from.
        later: The observations and step types that are bootstrapped from.
        later_index: With memory, the row of `later` that belongs to each step; otherwise None.
        weight: The weight of each step's loss.
    """

    now: tuple[Any, tf.Tensor]
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    later: tuple[Any, tf.Tensor]
    later_index: tf.Tensor | None
    weight: tf.Tensor

    def td_target(self, later_values: tf.Tensor) -> tf.Tensor:
        """Returns each step's target, given the values of `later`."""
        if self.later_index is not None:
            later_values = tf.gather(later_values, self.later_index)
        return self.reward + self.discount * later_values

    def by_row(self, errors: tf.Tensor) -> tf.Tensor:
        """Returns one TD error for each row: with memory, the weighted mean of their sizes."""
        if self.later_index is None:
            return errors
        errors, weight = (tf.reshape(x, tf.shape(self.now[1])) for x in (errors, self.weight))
        total = tf.reduce_sum(tf.abs(errors) * weight, 1)
        return tf.math.divide_no_nan(total, tf.reduce_sum(weight, 1))


class WithTarget(Module, Generic[AnyModel]):
    """A network, `online`, and its target network, `target`."""

    def __init__(self, make: Callable[[], AnyModel]) -> None:
        super().__init__()
        self.online, self.target = make(), make()
        self.update_target(1.0)

    def stored_parts(self) -> dict[str, Any]:
        return {"online": self.online, "target": self.target}

    def update_target(self, tau: float) -> None:
        soft_update(self.target, self.online, tau)


def soft_update(target: Module, source: Module, tau: float) -> None:
    """Moves each variable that the two do not share `tau` of the way to the source's."""
    values = named_variables(source)
    for name, variable in named_variables(target).items():
        if variable is not (value := values[name]):
            is_blended = tau < 1 and variable.dtype.is_floating
            variable.assign(variable + tau * (value - variable) if is_blended else value)


def check_bounded(action_spec: Any) -> None:
    codec = ActionCodec(action_spec)
    if not codec.is_continuous.all() or not np.isfinite([codec.low, codec.high]).all():
        raise UserError(
            "SAC and DDPG need continuous actions with finite bounds, and these are "
            f"{specs.describe(action_spec)}, with a discrete or an unbounded part. "
            "Use PPO, or for discrete actions DQN."
        )


def min_value(
    critics: Sequence[Critic], frames: Any, action: tf.Tensor, *, training: bool = False
) -> tf.Tensor:
    """Returns the lowest of the critics' values of each action."""
    values = [critic(frames[0], action, frames[1], training=training) for critic in critics]
    return tf.reduce_min(values, 0)


def critic_objective(
    critics: Sequence[Critic], batch: Batch, target: tf.Tensor, *, training: bool
) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
    """Returns the critics' summed squared error, with itself and the TD errors as metrics."""
    errors = [target - min_value([c], batch.now, batch.action, training=training) for c in critics]
    loss = weighted_mean(tf.add_n([tf.square(error) for error in errors]), batch.weight)
    return loss, (loss, batch.by_row(tf.reduce_mean(errors, 0)))


class OffPolicyAgent(ActorAgent):
    """The base class, whose subclasses define `_learn`. The first of `models` is the actor.

    With a recurrent network, each window is unrolled from an empty memory, as in TF-Agents.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        config: OffPolicyConfig,
        models: Sequence[Any],
        collect_policy: TFPolicy,
    ) -> None:
        is_recurrent = any(model.is_recurrent for model in models)
        super().__init__(
            time_step_spec,
            models[0],
            Traits(data="replay", learns_from_reward=True, discount_factor=config.discount_factor),
            collect_policy=collect_policy,
            cloning=common.config_from(CloningConfig, vars(config), schedule=_INFERENCE),
            train_sequence_length=config.n_step + (config.sequence_length if is_recurrent else 1),
            train_step_counter=config.train_step_counter,
        )
        self._config, self._is_recurrent = config, is_recurrent
        self._updates = tf.Variable(0, dtype=tf.int64, trainable=False, name="updates")
        self._compiled_step = compiled(self._step, *models)

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"updates": self._updates}

    def _learn(self, batch: Batch, *, apply: bool) -> LossInfo:
        """Computes the losses and, with `apply`, takes a gradient step on each."""
        raise NotImplementedError

    def _update(self, experience: Trajectory, weights: Any) -> LossInfo:
        common.check_time_axis(self, experience, self.train_sequence_length)
        loss_info = self._compiled_step(experience, weights)
        self._cloning.learn_to_infer(experience, weights, self._on_pretraining)
        self.train_step_counter.assign_add(1)
        return loss_info

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        common.check_time_axis(self, experience, self.train_sequence_length)
        return self._learn(self._batch(experience, weights), apply=False)

    def _step(self, experience: Trajectory, weights: Any) -> LossInfo:
        batch = self._batch(experience, weights)
        if not self._cloning.fixes_statistics:
            self._actor.preprocessor.update(batch.now[0], batch.weight)
        self._updates.assign_add(1)
        return self._learn(batch, apply=True)

    def _batch(self, experience: Trajectory, weights: Any) -> Batch:
        n, length = self._config.n_step, self.train_sequence_length
        starts = np.arange(length if self._is_recurrent else 1)
        ahead = np.minimum(starts[:, None] + np.arange(n), length - 1)
        reward, discount, is_last = (
            tf.reshape(tf.gather(x, ahead, axis=1), [-1, n])
            for x in (experience.reward, experience.discount, experience.next_step_type == LAST)
        )
        reward, discount, steps = returns.n_step(
            reward, self._config.discount_factor * discount, is_last
        )
        frames = experience.observation, experience.step_type
        now, action, weight = tf.nest.map_structure(
            lambda x: x[:, : len(starts)],
            (frames, experience.action, common.frame_weights(experience.step_type, weights)),
        )
        # The last n frames of a window are only bootstrapped from.
        weight = tf.reshape(weight * (starts < length - n), [-1])
        action = self._actor.head.codec.flatten(action)
        if self._is_recurrent:
            index = tf.minimum(tf.range(tf.size(steps)) + steps, tf.size(steps) - 1)
            return Batch(now, action, reward, discount, now, index, weight)
        later = tf.nest.map_structure(lambda x: tf.gather(x, steps[:, None], batch_dims=1), frames)
        return Batch(now, action, reward, discount, later, None, weight)

    def _bc_term(self, actor: Actor, batch: Batch, *, apply: bool) -> tf.Tensor:
        indices = self._cloning.sample_indices(tf.shape(batch.now[1])[:1]) if apply else None
        return self._cloning.weight(self._updates) * self._cloning.loss(actor, indices)

    def _seed(self, *, apply: bool) -> tf.Tensor:
        """Returns a seed for noise. `loss` must not advance the random stream."""
        return self._random.seed() if apply else tf.zeros([2], tf.int64)
