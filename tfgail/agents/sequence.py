"""Cloning with a network that reads a history of frames (Brohan et al. 2022)."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents import data_converter
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.networks.network import Network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.base import Agent
from tfgail.agents.descent import Descent, adam
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import (
    LOGGER,
    UserError,
    check_integers,
    check_limits,
    check_numbers,
    nearest,
)
from tfgail.data.conform import conform_to_specs
from tfgail.networks.robotics.network import RoboticsTransformer
from tfgail.ops import replicas
from tfgail.ops.moments import weighted_mean
from tfgail.policies.sequence_policy import SequencePolicy

_WARMUP_STEPS = 100


class SequenceLossInfo(NamedTuple):
    """`action_error` is () unless the network reports one. The count is over all steps so far."""

    actor_loss: tf.Tensor
    action_error: Any
    nonfinite_gradients: tf.Tensor


class SequenceAgent(Agent):
    """Descends the loss that its network works out. A drop-in for RT-1's agent of this name.

    `train` takes a `Trajectory` or a half `Transition` of shape [B, train_sequence_length]. The
    loss is the weighted mean over real steps, so boundaries and padding, whose step type is `LAST`,
    are left out. Gradient values that are not finite are zeroed, and counted.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's.
        actor_network: A class or factory of a `Network` with `set_actions` and `get_actor_loss`,
            and perhaps `get_aux_info` and `add_summaries`. It is given `input_tensor_spec`,
            `output_tensor_spec`, `policy_info_spec`, `train_step_counter`, `time_sequence_length`
            and, if it names them, `demonstrations`. A network with a `lookahead` is given that
            many more frames, for their actions.
        actor_optimizer: By default Adam, with the next two settings.
        policy_cls: Makes the policies.
        time_sequence_length: The frames of history, the present one included.
        debug_summaries: Passed to the network's `add_summaries`.
        demonstrations: For the network to take its vocabulary and statistics from.
        learning_rate: Is reached after 100 steps.
        total_steps: If given, the rate falls along a cosine, to a twentieth after this many.
        gradient_clipping: The greatest joint norm of the gradients, or None.
        **kwargs: For `TFAgent`, such as `train_step_counter`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor_network: Callable[..., Network] = RoboticsTransformer,
        actor_optimizer: Any = None,
        policy_cls: Callable[..., Any] = SequencePolicy,
        time_sequence_length: int = 6,
        debug_summaries: bool = False,
        *,
        demonstrations: Demonstrations | None = None,
        learning_rate: float = 1e-3,
        total_steps: int | None = None,
        gradient_clipping: float | None = None,
        **kwargs: Any,
    ) -> None:
        tf.Module.__init__(self)
        check_integers(1, time_sequence_length=time_sequence_length, total_steps=total_steps or 1)
        check_numbers(0, learning_rate=learning_rate)
        check_limits(gradient_clipping=gradient_clipping)
        known = common.arguments_of(TFAgent) | common.arguments_of(SequenceAgent)
        for name in kwargs.keys() - known:
            raise UserError(f"SequenceAgent has no setting {name!r}.{nearest(name, known)}")
        if isinstance(actor_network, Network) or not callable(actor_network):
            raise UserError("actor_network must be a network's class or a factory, not a network.")
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        counter = common.step_counter(kwargs.pop("train_step_counter", None))
        offered = {}
        if demonstrations is not None and "demonstrations" in common.arguments_of(actor_network):
            offered["demonstrations"] = conform_to_specs(
                demonstrations, time_step_spec.observation, action_spec
            )
        self._actor_network = actor_network(
            input_tensor_spec=time_step_spec.observation,
            output_tensor_spec=action_spec,
            policy_info_spec=(),
            train_step_counter=counter,
            time_sequence_length=time_sequence_length,
            **offered,
        )
        self._train_policy, policy = (
            policy_cls(
                time_step_spec=time_step_spec,
                action_spec=action_spec,
                info_spec=(),
                actor_network=self._actor_network,
                training=training,
            )
            for training in (True, False)
        )
        self.lookahead: int = getattr(self._actor_network, "lookahead", 0)
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            policy,
            time_sequence_length + self.lookahead,
            debug_summaries=debug_summaries,
            train_step_counter=counter,
            **kwargs,
        )
        context = data_converter.DataContext(
            time_step_spec, action_spec, (), use_half_transition=True
        )
        self.as_transition = data_converter.AsHalfTransition(context, squeeze_time_dim=False)
        if actor_optimizer is None:
            actor_optimizer = adam(_Schedule(learning_rate, total_steps))
        variables = self._actor_network.trainable_weights
        self._descent = Descent(actor_optimizer, variables, gradient_clipping)
        self.nonfinite_gradients = tf.Variable(
            0, dtype=tf.int64, trainable=False, name="nonfinite", aggregation=replicas.ALIKE
        )
        self.parameter_count = sum(math.prod(variable.shape) for variable in variables)
        LOGGER.info("The network has %s parameters.", f"{self.parameter_count:,}")

    def _train(self, experience: Any, weights: Any) -> LossInfo:
        def objective() -> tuple[tf.Tensor, LossInfo]:
            loss_info = self._loss(experience, weights, training=True)
            return loss_info.loss, loss_info

        gradients, loss_info = self._descent.gradients(objective)
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        # One sum tells whether there is anything to do, which there seldom is.
        gradients, count = tf.cond(
            tf.math.is_finite(tf.add_n([tf.cast(tf.reduce_sum(g), tf.float32) for g in gradients])),
            lambda: (gradients, tf.zeros((), tf.int64)),
            lambda: _zeroed(gradients),
        )
        self._descent.apply(gradients)
        self.train_step_counter.assign_add(1)
        total = replicas.once(tf.identity(self.nonfinite_gradients.assign_add(count)))
        return loss_info._replace(extra=loss_info.extra._replace(nonfinite_gradients=total))

    def _loss(self, experience: Any, weights: Any, training: bool = False) -> LossInfo:
        time_steps, policy_steps, _ = self.as_transition(experience)
        if time_steps.step_type.shape.rank != 2:
            raise UserError(
                f"SequenceAgent takes experience of shape [B, {self.train_sequence_length}], "
                f"not {time_steps.step_type.shape}."
            )
        policy, network = self._train_policy, self._actor_network
        policy.set_actions(policy_steps.action)
        policy.set_training(training=training)
        try:
            policy.action(time_steps, policy.get_initial_state(tf.shape(time_steps.step_type)[0]))
            losses, aux_info = policy.get_actor_loss(), policy.get_aux_info()
        finally:
            policy.set_actions(None)
        if hasattr(network, "add_summaries"):
            network.add_summaries(time_steps.observation, aux_info, self.debug_summaries, training)
        weights = common.frame_weights(time_steps.step_type, weights)[:, : -self.lookahead or None]
        share = replicas.share_of(weights)

        def mean(values: tf.Tensor) -> tf.Tensor:
            values = values[:, None] if values.shape.rank == 1 else values
            return share * weighted_mean(tf.where(weights != 0, values, 0.0), weights)

        loss = mean(tf.convert_to_tensor(losses))
        reports_error = isinstance(aux_info, Mapping) and "action_error" in aux_info
        error = mean(aux_info["action_error"]) if reports_error else ()
        return LossInfo(loss, SequenceLossInfo(loss, error, tf.identity(self.nonfinite_gradients)))


def _zeroed(gradients: list[tf.Tensor]) -> tuple[list[tf.Tensor], tf.Tensor]:
    finite = [tf.math.is_finite(gradient) for gradient in gradients]
    return (
        [tf.where(ok, g, tf.zeros_like(g)) for ok, g in zip(finite, gradients, strict=True)],
        tf.add_n([tf.math.count_nonzero(~ok) for ok in finite]),
    )


class _Schedule(tf.keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rate: float, total_steps: int | None) -> None:
        self._rate, self._total_steps = rate, total_steps or math.inf

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        warm = tf.minimum((step + 1) / min(_WARMUP_STEPS, self._total_steps / 10), 1.0)
        cosine = tf.cos(math.pi * tf.minimum(step / self._total_steps, 1.0))
        return self._rate * warm * (0.525 + 0.475 * cosine)
