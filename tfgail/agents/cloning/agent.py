"""The agent that clones into an `Actor`, which `BCAgent` and `FlowAgent` preset."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common, stock
from tfgail.agents.base import ActorAgent
from tfgail.agents.cloning.generator import CloningConfig
from tfgail.agents.cloning.learner import CloningLearner, LearnerConfig, Losses
from tfgail.agents.cloning.losses import ActorLoss
from tfgail.agents.gradient_updater import compiled, trainable_variables
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.traits import Traits
from tfgail.networks.actor import Actor
from tfgail.ops import replicas
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Sampling


class BCLossInfo(NamedTuple):
    """The metrics of cloning. A generative head reports neither while it trains.

    Attributes:
        action_error: The greedy action's mean squared error, or its rate of wrong choices.
        energy_score: The energy score of a generative head's chunks, and otherwise ().
    """

    action_error: Any
    energy_score: Any = ()


def cloning_traits(action_spec: Any, actor: Actor | None, **others: Any) -> Traits:
    """Returns the traits of an agent that clones into `actor`, or into a network of its own."""
    of_actor: dict[str, Any] = {}
    if actor is not None:
        of_actor = {
            "actor": lambda: actor,
            "lookahead": actor.lookahead,
            "cameras": actor.preprocessor.cameras,
        }
    return Traits(
        data="offline",
        learns_from_reward=False,
        validation_metrics=stock.action_error_of,
        validation_score=stock.usual_score(action_spec, actor and actor.head),
        **of_actor | others,
    )


class CloningAgent(ActorAgent):
    """Takes one step of a `CloningLearner` for each `train`. A subclass calls `_learn_with`.

    Args:
        time_step_spec: The environment's time step spec.
        actor: The network.
        demonstrations: Fix the statistics of the observations, which otherwise follow the batches.
        sequence_length: The T of the [B, T] frames that a feed should give, or None for steps.
        train_step_counter: The variable that counts calls of `train`; by default a new one.
        **traits: Its further `Traits`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        actor: Actor,
        demonstrations: Demonstrations | None,
        sequence_length: int | None,
        train_step_counter: tf.Variable | None,
        **traits: Any,
    ) -> None:
        super().__init__(
            time_step_spec,
            actor,
            cloning_traits(actor.head.codec.spec, actor, **traits),
            collect_policy=ActingPolicy(time_step_spec, actor, Sampling()),
            cloning=CloningConfig(demonstrations),
            train_sequence_length=sequence_length,
            train_step_counter=train_step_counter,
        )

    def _learn_with(self, config: LearnerConfig, **loss: Any) -> None:
        """Makes the learner once the actor has its statistics. `loss` goes to `ActorLoss`."""
        actor = self._actor
        self._learner = CloningLearner(
            ActorLoss(actor, counter=self.train_step_counter, **loss),
            trainable_variables(actor),
            config,
            actor,
        )
        # Replicas cannot synchronise inside a nested function.
        is_replicated = tf.distribute.has_strategy()
        self._compiled_step = self._step if is_replicated else compiled(self._step, actor)

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"optimizer": self._learner.optimizer}

    def _update(self, experience: Trajectory, weights: Any) -> LossInfo:
        self._check(experience)
        losses = self._compiled_step(experience, weights)
        self.train_step_counter.assign_add(1)
        return LossInfo(losses.loss, BCLossInfo(*losses[1:]))

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        self._check(experience)
        losses = self._learner.loss(experience, weights, training)
        return LossInfo(losses.loss, BCLossInfo(*losses[1:]))

    def _check(self, experience: Trajectory) -> None:
        """Refuses experience of a shape that the subclass cannot learn from."""

    def _step(self, experience: Trajectory, weights: Any) -> Losses:
        if not self._cloning.fixes_statistics:
            counted = common.frame_weights(experience.step_type, weights)
            self._actor.preprocessor.update(
                *tf.nest.map_structure(replicas.gathered, (experience.observation, counted))
            )
        return self._learner.step(experience, weights)
