"""Behavioural cloning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import ActorAgent
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.core import ends, specs
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers
from tfgail.data.conform import conform_to_specs
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import Encoder
from tfgail.networks.heads import head_for
from tfgail.networks.mixture_head import MixtureHead
from tfgail.ops import replicas
from tfgail.ops.moments import weighted_mean


class BCLossInfo(NamedTuple):
    """`action_error` is the greedy action's mean squared error, or its share of wrong choices."""

    action_error: tf.Tensor


class BCAgent(ActorAgent):
    """Maximises the likelihood of the expert's actions.

    `train` takes one gradient step on a `Trajectory` of shape [B] or [B, T]. The loss is the
    weighted mean, over real steps, of the negative log-likelihood.

    Args:
        time_step_spec: The environment's.
        action_spec: One discrete or continuous array.
        demonstrations: Fix the statistics that standardise observations. Without them, the
            statistics follow the batches that `train` is given.
        actor_layers: The widths of the hidden layers. Images pass convolutions first, and text
            becomes a bag of words.
        mixture_components: Above 1, continuous actions follow a mixture of this many Gaussians.
        memory_size: The width of the policy's recurrent state; 0 for none. With memory, `train`
            takes [B, T] only, and starts each row from an empty memory.
        sequence_length: With memory, the T that a feed should give.
        learning_rate: Where the default optimiser, Adam, starts: by default 3e-3, or 1e-3 with
            images. It falls to a half after 2,000 steps, a third after 4,000, and so on.
        optimizer: Replaces the default.
        gradient_clipping: The greatest joint norm of the gradients, or None.
        train_step_counter: Counts calls of `train`; by default the agent's own.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        actor_layers: Sequence[int] = (64, 64),
        mixture_components: int = 1,
        memory_size: int = 0,
        sequence_length: int = 32,
        learning_rate: float | None = None,
        optimizer: Any = None,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        tf.Module.__init__(self)
        check_numbers(0, learning_rate=learning_rate or 0)
        check_integers(1, mixture_components=mixture_components, sequence_length=sequence_length)
        check_limits(gradient_clipping=gradient_clipping)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        encoder = Encoder(time_step_spec.observation, text=True)
        head: Any = head_for(action_spec, 0.5)
        if mixture_components > 1:
            head = MixtureHead(action_spec, mixture_components)
        actor = Actor(encoder, head, actor_layers, memory_size=memory_size, convolutions=True)
        self._follows_batches = demonstrations is None
        if demonstrations is not None:
            encoder.fit(conform_to_specs(demonstrations, time_step_spec.observation, action_spec))
        if learning_rate is None:
            learning_rate = 1e-3 if encoder.image_shapes else 3e-3
        variables = actor.trainable_variables
        schedule = tf.keras.optimizers.schedules.InverseTimeDecay(learning_rate, 2000, 1.0)
        self._descent = Descent(optimizer or adam(schedule), variables, gradient_clipping)
        # XLA has no strings, and its convolutions are slow on a CPU.
        plain = not (encoder.has_text or encoder.image_shapes)
        self._update = compiled(self._step) if plain else tf.function(self._step, autograph=False)
        if tf.distribute.has_strategy():  # Replicas cannot meet inside a function of their own.
            self._update = self._step
        super().__init__(
            time_step_spec,
            action_spec,
            [actor],
            collect_policy=None,
            demonstrations=None,
            train_sequence_length=sequence_length if memory_size else None,
            train_step_counter=train_step_counter,
        )

    def _train(self, experience: Trajectory, weights: Any) -> LossInfo:
        loss_info = self._update(experience, weights)
        self.train_step_counter.assign_add(1)
        return loss_info

    def _step(self, experience: Trajectory, weights: Any) -> LossInfo:
        if self._follows_batches:
            counted = common.frame_weights(experience.step_type, weights)
            seen, counted = tf.nest.map_structure(
                replicas.gathered, (experience.observation, counted)
            )
            self._actor.encoder.update(seen, tf.reshape(counted, [-1]))

        def objective() -> tuple[tf.Tensor, LossInfo]:
            loss_info = self._loss(experience, weights)
            return loss_info.loss, loss_info

        return self._descent.step(objective)

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        weights = tf.reshape(common.frame_weights(experience.step_type, weights), [-1])
        head, output = self._actor.head, self._output(experience)
        miss = head.as_taken(head.mode(output)) - head.as_taken(experience.action)
        errors = tf.square(miss) if specs.is_continuous(self.action_spec) else tf.sign(tf.abs(miss))
        share = replicas.share_of(weights)
        return LossInfo(
            share * weighted_mean(-head.log_prob(output, experience.action), weights),
            BCLossInfo(share * weighted_mean(tf.reduce_mean(errors, -1), weights)),
        )

    def _output(self, experience: Trajectory) -> tf.Tensor:
        actor, step_type = self._actor, experience.step_type
        if not actor.memory_size:
            return actor(experience.observation)
        if step_type.shape.rank != 2:
            raise UserError(f"With memory, BCAgent takes [B, T] frames, not {step_type.shape}.")
        features = actor.features(experience.observation)
        rows, frames = tf.unstack(tf.shape(step_type))
        return actor.unroll(
            tf.reshape(features, [rows, frames, features.shape[-1]]),
            step_type == ends.FIRST,
            tf.zeros([rows, actor.memory_size]),
        )
