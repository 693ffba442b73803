"""What all of tfgail's agents share."""

import dataclasses
from typing import Any, NoReturn

import tensorflow as tf
import tree
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents import common
from tfgail.agents.cloning.generator import Cloning, CloningConfig
from tfgail.agents.random_stream import RandomStream
from tfgail.core.errors import UserError
from tfgail.core.traits import Traits
from tfgail.networks.actor import Actor
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Sampling
from tfgail.storage.names import StoredByName


class _UnsupportedError(UserError, AttributeError):
    """This is also an `AttributeError`, so that code which only lists attributes carries on."""


class Agent(StoredByName, TFAgent):
    """A `TFAgent` that stores its state by name, declares its traits, and writes summaries.

    A subclass defines `_update` in place of `_train`.
    """

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        raise NotImplementedError

    def stored_parts(self) -> dict[str, Any]:
        return {
            "train_step": self.train_step_counter,
            "policy": self.policy,
            "collect_policy": self.collect_policy,
        }

    def _update(self, experience: Any, weights: Any) -> LossInfo:
        """Learns from one batch, and advances the step counter."""
        raise NotImplementedError

    def _train(self, experience: Any, weights: Any, **kwargs: Any) -> LossInfo:
        loss_info = self._update(experience, weights, **kwargs)
        if tf.get_static_value(tf.summary.should_record_summaries()) not in (False,):
            for name, value in scalar_metrics(loss_info).items():
                if not name.startswith("generator/"):  # A generator writes its own.
                    tf.summary.scalar(
                        f"{type(self).__name__}/{name}", value, self.train_step_counter
                    )
        return loss_info

    @property
    def update_normalizers_in_train(self) -> NoReturn:
        """Refuses `PPOLearner`, which asks for this or for `_actor_net` first."""
        raise _UnsupportedError(
            "PPOLearner computes advantages before tfgail can give it rewards, and needs a stock "
            "PPO agent's private attributes. Use tf_agents.train.Learner, or call agent.train."
        )

    _actor_net = update_normalizers_in_train


def scalar_metrics(loss_info: LossInfo) -> dict[str, tf.Tensor]:
    """Returns the loss, and each scalar in `extra` by its path."""
    return {"loss": tf.reduce_mean(loss_info.loss)} | {
        "/".join(map(str, path)): value
        for path, value in tree.flatten_with_path(loss_info.extra)
        if tf.is_tensor(value) and value.shape.rank == 0
    }


class ActorAgent(Agent):
    """An agent whose policy is an `Actor`, composed with a `Cloning` part.

    A subclass that sets attributes first must call `tf.Module.__init__` before it does.

    Args:
        time_step_spec: The environment's time step spec.
        actor: The network behind `policy`, whose head holds the action spec.
        traits: What the subclass declares. The actor and its warm start are filled in here.
        collect_policy: The exploring policy, or None to use `policy`.
        cloning: The settings of the BC start, the BC term and action inference.
        greedy: Whether `policy` takes the likeliest action, and does not sample.
        train_sequence_length: The T of the [B, T] experience that `train` needs, or None.
        train_step_counter: The variable that counts calls of `train`; by default a new one.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        actor: Actor,
        traits: Traits,
        *,
        collect_policy: TFPolicy | None = None,
        cloning: CloningConfig | None = None,
        greedy: bool = True,
        train_sequence_length: int | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        if traits.data != "offline" and (actor.head.is_generative or actor.lookahead):
            raise UserError(
                f"{type(actor.head).__name__} predicts chunks or has no likelihood, so only "
                "FlowAgent, BCAgent and RoboticsTransformer can train it."
            )
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        policy = ActingPolicy(time_step_spec, actor, None if greedy else Sampling())
        super().__init__(
            time_step_spec,
            policy.action_spec,
            policy,
            collect_policy or policy,
            train_sequence_length,
            train_step_counter=common.step_counter(train_step_counter),
        )
        self._actor, self._traits, self._random = actor, traits, RandomStream()
        self._cloning = Cloning(
            actor, time_step_spec.observation, cloning or CloningConfig(), self._random
        )

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        return dataclasses.replace(
            self._traits,
            actor=lambda: self._actor,
            on_warm_start=self._on_warm_start,
            initial_variables=self._initial_variables(),
        )

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {
            "random": self._random,
            "cloning": self._cloning,
            "inference": self._cloning.inference,
        }

    def _initial_variables(self) -> dict[str, Any]:
        is_fitted = self._cloning.fixes_statistics
        return {"observation_fn": self._actor.preprocessor.variables} if is_fitted else {}

    def _initialize(self) -> None:
        self._cloning.pretrain(self._on_pretraining)

    def _on_pretraining(self) -> None:
        """Is called when the actor's weights have changed other than by `_update`."""

    def _on_warm_start(self) -> None:
        if self._actor.preprocessor.normalizer is not None:
            self._actor.preprocessor.normalizer.freeze()
        self._cloning.skip_pretraining()
        self._on_pretraining()
