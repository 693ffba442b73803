"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents.descent import compiled
from tfgail.agents.on_policy import OnPolicyAgent, flat
from tfgail.core.demonstrations import Demonstrations


class A2CAgent(OnPolicyAgent):
    """One gradient step for the actor, and one for the critic, on each short rollout.

    `train` takes a `Trajectory` of shape [B, T] from `collect_policy`. The arguments mean what they
    do for `PPOAgent`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        demonstrations: Demonstrations | None = None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        actor_layers: Sequence[int] = (64, 64),
        value_layers: Sequence[int] = (64, 64),
        memory_size: int = 0,
        observation_fn: Callable[[Any], Any] | None = None,
        initial_std: float | None = None,
        learning_rate: float = 1e-3,
        value_learning_rate: float = 3e-3,
        optimizer: Any = None,
        value_optimizer: Any = None,
        discount_factor: float = 0.99,
        lambda_value: float = 0.95,
        entropy_regularization: float = 0.01,
        gradient_clipping: float | None = 0.5,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            actor_layers=actor_layers,
            value_layers=value_layers or (),
            memory_size=memory_size,
            observation_fn=observation_fn,
            initial_std=initial_std,
            learning_rate=learning_rate,
            value_learning_rate=value_learning_rate,
            optimizer=optimizer,
            value_optimizer=value_optimizer,
            discount_factor=discount_factor,
            lambda_value=lambda_value,
            entropy_regularization=entropy_regularization,
            gradient_clipping=gradient_clipping,
            train_step_counter=train_step_counter,
        )
        self._compiled_update = compiled(self._update)

    def _update(
        self, experience: Trajectory, weights: Any, expert_indices: tf.Tensor
    ) -> list[tf.Tensor]:
        samples = self._scaled(self._samples(experience, weights))
        self._value_scale.update(flat(samples.value_target), flat(samples.weight))
        value_loss = self._critic_descent.step(lambda: self._critic_objective(samples))
        terms = self._actor_descent.step(lambda: self._actor_objective(samples, expert_indices))
        self._follow_observations(experience, weights, self._actor.encoder.normalizer)
        return [value_loss[0], *tf.unstack(terms)]
