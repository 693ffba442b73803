"""Reinforcement learning on top of a frozen, cloned policy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.base import Agent
from tfgail.agents.episode_ends import call_with_true_ends
from tfgail.agents.stock import traits_of
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, check_integers, check_limits, check_numbers
from tfgail.core.traits import Traits
from tfgail.networks.preprocessor import Splitter
from tfgail.networks.residual import Residual
from tfgail.ops import decisions
from tfgail.policies.fine_tuned_policy import FineTunedPolicy, residual_time_step_spec


class FineTuningAgent(Agent):
    """Improves a cloned policy by learning a residual on its actions (Ankile et al. 2024).

    The clone stays frozen and needs no likelihood, so it may be any `TFPolicy`. One residual is
    held for several steps, which the generator sees as one: their rewards are summed, and its
    `discount_factor` applies once. `train` takes a `Trajectory` of shape [B, T] from
    `collect_policy`. It can be the generator of a `GAILAgent`.

    Args:
        time_step_spec: The environment's time step spec.
        action_spec: The environment's action spec.
        clone: The cloned policy, such as a `FlowAgent`'s `policy`.
        generator: A class or function that takes a time step spec and an action spec, and makes a
            reinforcement learner for continuous actions, such as `tfgail.PPOAgent`.
        demonstrations: Episodes of the expert or of the clone, whose actions give the scale of the
            residual. Without them, that scale is half of each number's range.
        residual_steps: The number of steps for which one residual is held. By default it is the
            clone's `chunk_steps`, or 1.
        residual_limit: The greatest residual of each number, as a multiple of its typical change
            over that many steps.
        observation_and_action_constraint_splitter: Maps a batch of observations to the network's
            input and the mask of legal actions, as in TF-Agents.
        held_fraction: The least fraction of the clone's plan that the default `residual_steps` is.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        clone: TFPolicy,
        generator: Callable[[TimeStep, Any], TFAgent],
        demonstrations: Demonstrations | None = None,
        residual_steps: int | None = None,
        residual_limit: float = 0.5,
        observation_and_action_constraint_splitter: Splitter | None = None,
        held_fraction: float = 0.0,
    ) -> None:
        if not isinstance(clone, TFPolicy) or not callable(generator):
            raise UserError(
                "FineTuningAgent takes a TFPolicy as its clone, such as agent.policy, and a class "
                "as its generator, such as tfgail.PPOAgent without ()."
            )
        queue = getattr(clone, "queue_options", None)
        check_numbers(0, 1, held_fraction=held_fraction)
        if residual_steps is None:
            least = int(held_fraction * queue.chunk_size) if queue else 0
            residual_steps = max(queue.chunk_steps if queue else 1, least)
        check_integers(1, residual_steps=residual_steps)
        check_limits(residual_limit=residual_limit)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        residual = Residual(action_spec, residual_steps, residual_limit)
        inner = generator(residual_time_step_spec(time_step_spec, residual.codec), residual.spec)
        options: dict[str, Any] = {
            "steps": residual_steps,
            "splitter": observation_and_action_constraint_splitter,
        }
        length = inner.train_sequence_length
        super().__init__(
            time_step_spec,
            action_spec,
            FineTunedPolicy(clone, inner.policy, residual, explores=False, **options),
            FineTunedPolicy(clone, inner.collect_policy, residual, explores=True, **options),
            length and length * residual_steps,
            train_step_counter=inner.train_step_counter,
        )
        self._generator, self._residual, self._steps = inner, residual, residual_steps
        if demonstrations is not None:
            residual.fit(demonstrations)

    @property
    def traits(self) -> Traits:
        """What the training loop needs to know of this agent."""
        inner = traits_of(self._generator)
        return dataclasses.replace(
            inner,
            discount_factor=inner.discount_factor ** (1 / self._steps),
            actor=None,
            on_warm_start=lambda: None,
            on_clone=self._residual.fit,
        )

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {"generator": self._generator}

    def _initialize(self) -> None:
        self._generator.initialize()

    def _update(self, experience: Trajectory, weights: Any) -> LossInfo:
        self._residual.strength.assign(1.0)
        inner = self._generator
        return call_with_true_ends(inner, inner.train, *self._decisions(experience, weights))

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        loss = functools.partial(self._generator.loss, training=training)
        return call_with_true_ends(self._generator, loss, *self._decisions(experience, weights))

    def _decisions(self, experience: Trajectory, weights: Any) -> tuple[Trajectory, Any]:
        """Returns the generator's experience, with one frame for each residual, and its weights.

        Each row keeps as many decisions as it is sure to have. Episodes that end add a few more,
        so the last steps of such a row are left out.
        """
        common.check_time_axis(self, experience)
        count, info = experience.step_type.shape[1] // self._steps, experience.policy_info
        if count < 2:
            raise UserError(
                f"A residual is held for {self._steps} steps, so a rollout needs at least twice "
                "as many."
            )
        times = decisions.first_frames(info["decides"], count)
        reward, discount, last = decisions.merged(times, experience.reward, experience.discount)

        def at(nest: Any, index: tf.Tensor = times) -> Any:
            return tf.nest.map_structure(lambda x: tf.gather(x, index, batch_dims=1), nest)

        merged = Trajectory(
            step_type=at(experience.step_type),
            observation=at({"task": experience.observation, "plan": info["plan"]}),
            action=at(info["residual"]),
            policy_info=at(info["info"]),
            next_step_type=at(experience.next_step_type, last),
            reward=reward,
            discount=discount,
        )
        is_per_step = weights is not None and tf.convert_to_tensor(weights).shape.rank == 2
        return merged, at(weights) if is_per_step else weights
