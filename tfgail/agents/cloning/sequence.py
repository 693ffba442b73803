"""Cloning with a network that reads a history of frames (Brohan et al. 2022)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents import data_converter
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.networks.network import Network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils import nest_utils

from tfgail.agents import common
from tfgail.agents.base import Agent
from tfgail.agents.cloning.agent import cloning_traits
from tfgail.agents.cloning.learner import CloningLearner, LearnerConfig, Loss, Losses
from tfgail.agents.cloning.losses import ActorLoss, Frames
from tfgail.agents.cloning.protocol import ProtocolLoss
from tfgail.agents.cloning.schedules import WarmupCosineDecay
from tfgail.agents.cloning.targets import PulseWeights
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import (
    LOGGER,
    UserError,
    check_integers,
    check_numbers,
    nearest,
)
from tfgail.core.factories import parameters_of
from tfgail.core.features import TaskFeatures
from tfgail.core.traits import Traits
from tfgail.data.conform import conform_to_specs
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.preprocessor import Splitter
from tfgail.networks.transformer.network import RoboticsTransformer
from tfgail.ops import replicas
from tfgail.policies.sequence_policy import SequencePolicy

_SPLITTER = "observation_and_action_constraint_splitter"


class SequenceLossInfo(NamedTuple):
    """A metric is () unless the network reports it. The count is over all steps so far."""

    actor_loss: tf.Tensor
    action_error: Any
    nonfinite_gradients: tf.Tensor
    energy_score: Any = ()


class SequenceAgent(Agent):
    """Minimises the loss that its network computes. It is a drop-in for RT-1's agent of this name.

    `train` takes a `Trajectory` or a half `Transition` of shape [B, train_sequence_length]. The
    loss is the weighted mean over real steps, so boundaries and padding, whose step type is `LAST`,
    are left out. Gradient values that are not finite are zeroed, and counted.

    Args:
        time_step_spec: The environment's time step spec.
        action_spec: The environment's action spec: any nest of discrete and continuous arrays.
        actor_network: A class or factory of a `Network` with `set_actions` and `get_actor_loss`,
            and perhaps `get_aux_info` and `add_summaries`. It is given `input_tensor_spec`,
            `output_tensor_spec`, `policy_info_spec`, `train_step_counter`, `time_sequence_length`
            and, if it names them, `demonstrations`. A network with a `lookahead` is given that
            many more frames, for their actions.
        actor_optimizer: An optimiser in place of the default, Adam with a warm-up.
        policy_cls: The class of the policies.
        time_sequence_length: The number of frames of history, the present one included.
        debug_summaries: Is passed to the network's `add_summaries`.
        demonstrations: The episodes that the network takes its vocabulary and statistics from.
        learning_rate: The default optimiser's rate, which is reached after 100 steps.
        total_steps: If given, the rate falls along a cosine, to a twentieth after this many steps.
        gradient_clipping: The greatest global norm of the gradients, or None.
        observation_and_action_constraint_splitter: Maps an observation to the network's input and
            the mask of legal actions, as in TF-Agents. The network must name this argument too.
        weight_decay: The fraction of each dense kernel that a step of the default optimiser
            removes, over the learning rate.
        features: What each array is, for a network that names this argument.
        actor_config: A stored description of the actor, for a network that names this argument.
        **kwargs: Further arguments of `TFAgent`, such as `train_step_counter`.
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
        observation_and_action_constraint_splitter: Splitter | None = None,
        weight_decay: float = 0.0,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
        **kwargs: Any,
    ) -> None:
        check_integers(1, time_sequence_length=time_sequence_length, total_steps=total_steps or 1)
        check_numbers(0, learning_rate=learning_rate)
        known = parameters_of(TFAgent).keys() | parameters_of(SequenceAgent).keys()
        for name in kwargs.keys() - known:
            raise UserError(f"SequenceAgent has no setting {name!r}.{nearest(name, known)}")
        if isinstance(actor_network, Network) or not callable(actor_network):
            raise UserError("actor_network must be a network's class or a factory, not a network.")
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        counter = common.step_counter(kwargs.pop("train_step_counter", None))
        named = parameters_of(actor_network)
        offered = {"features": features, "actor_config": actor_config}
        optional: dict[str, Any] = {k: x for k, x in offered.items() if x and k in named}
        if demonstrations is not None and "demonstrations" in named:
            specs = time_step_spec.observation, action_spec
            optional["demonstrations"] = conform_to_specs(demonstrations, *specs)
        if observation_and_action_constraint_splitter is not None:
            if _SPLITTER not in named:
                raise UserError(f"To respect an action mask, actor_network must take {_SPLITTER}.")
            optional[_SPLITTER] = observation_and_action_constraint_splitter
        network = actor_network(
            input_tensor_spec=time_step_spec.observation,
            output_tensor_spec=action_spec,
            policy_info_spec=(),
            train_step_counter=counter,
            time_sequence_length=time_sequence_length,
            **optional,
        )
        train_policy, policy = (
            policy_cls(
                time_step_spec=time_step_spec,
                action_spec=action_spec,
                info_spec=(),
                actor_network=network,
                training=training,
            )
            for training in (True, False)
        )
        lookahead = getattr(network, "lookahead", 0)
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            policy,
            time_sequence_length + lookahead,
            debug_summaries=debug_summaries,
            train_step_counter=counter,
            **kwargs,
        )
        self._actor_network, self.lookahead = network, lookahead
        self._actor = network.actor if isinstance(network, RoboticsTransformer) else None
        context = data_converter.DataContext(
            time_step_spec, action_spec, (), use_half_transition=True
        )
        self.as_transition = data_converter.AsHalfTransition(context, squeeze_time_dim=False)
        variables = network.trainable_weights
        self.nonfinite_gradients = tf.Variable(
            0, dtype=tf.int64, trainable=False, name="nonfinite", aggregation=replicas.IDENTICAL
        )
        self._schedule = WarmupCosineDecay(learning_rate, total_steps, final_fraction=0.05)
        update = LearnerConfig(
            schedule=self._schedule,
            optimizer=actor_optimizer,
            gradient_clipping=gradient_clipping,
            weight_decay=weight_decay,
            nonfinite_gradients=self.nonfinite_gradients,
        )
        loss: Loss = ProtocolLoss(train_policy, network, lookahead, debug_summaries)
        self._uses_protocol = not _is_built_in(train_policy, network)
        if not self._uses_protocol:
            actor, shown = network.actor, optional.get("demonstrations")
            # A generative head draws a pulse as often as it was demonstrated.
            pulses = None
            if shown is not None and not actor.head.is_generative:
                pulses = PulseWeights(shown, actor.preprocessor)
            loss = ActorLoss(actor, pulses=pulses, counter=counter)
        self._learner = CloningLearner(loss, variables, update, owner=network)
        self.parameter_count = sum(math.prod(variable.shape) for variable in variables)
        LOGGER.info("The network has %s parameters.", f"{self.parameter_count:,}")

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        return cloning_traits(
            self.action_spec,
            self._actor,
            lookahead=self.lookahead,
            counters={"nonfinite_gradients": self.nonfinite_gradients},
            set_total_steps=self._schedule.set_total_steps,
            **({"cameras": {}} if self._uses_protocol else {}),
        )

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {
            "optimizer": self._learner.optimizer,
            "nonfinite_gradients": self.nonfinite_gradients,
        }

    def _update(self, experience: Any, weights: Any) -> LossInfo:
        losses = self._learner.step(self._batch(experience), weights)
        self.train_step_counter.assign_add(1)
        return _loss_info(losses, replicas.once(tf.identity(self.nonfinite_gradients)))

    def _loss(self, experience: Any, weights: Any, training: bool = False) -> LossInfo:
        losses = self._learner.loss(self._batch(experience), weights, training)
        return _loss_info(losses, tf.identity(self.nonfinite_gradients))

    def _batch(self, experience: Any) -> Any:
        """Returns a half `Transition` for RT-1's protocol, and otherwise the frames."""
        if isinstance(experience, Trajectory):
            experience = _conformed(experience, self.time_step_spec.observation, self.action_spec)
            if not self._uses_protocol:
                return experience
        transition = now, taken, _ = self.as_transition(experience)
        if self._uses_protocol:
            return transition
        return Frames(now.observation, taken.action, now.step_type)


def _is_built_in(policy: Any, network: Network) -> bool:
    """Returns whether RT-1's protocol would reach nothing but the `Actor` of our own network."""
    if hasattr(network, "add_summaries"):
        return False
    return all(
        getattr(type(part), name, None) is getattr(base, name)
        for part, base, entry in (
            (policy, SequencePolicy, "_action"),
            (network, RoboticsTransformer, "call"),
        )
        for name in (entry, "set_actions", "get_actor_loss", "get_aux_info")
    )


def _loss_info(losses: Losses, nonfinite_gradients: tf.Tensor) -> LossInfo:
    loss, action_error, energy_score = losses
    return LossInfo(loss, SequenceLossInfo(loss, action_error, nonfinite_gradients, energy_score))


def _conformed(experience: Trajectory, *specs: Any) -> Trajectory:
    """Gives demonstrations the specs' dtypes, and the action axis of size 1 that they may drop."""

    def conform(x: Any, spec: Any) -> tf.Tensor:
        x = tf.cast(x, spec.dtype)
        is_squeezed = spec.shape == [1] and x.shape.rank == len(experience.step_type.shape)
        return x[..., None] if is_squeezed else x

    values = nest_utils.prune_extra_keys(specs, (experience.observation, experience.action))
    observation, action = tf.nest.map_structure(conform, values, specs, check_types=False)
    return experience.replace(observation=observation, action=action)
