"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.arguments import documented
from tfgail.agents.cloning.generator import InferenceSchedule
from tfgail.agents.rl.on_policy import OnPolicyAgent, OnPolicyConfig, flat
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory, HeadFactory
from tfgail.networks.preprocessor import Splitter

_INFERENCE = InferenceSchedule(stages=50, early_updates=32, updates=4)


@documented
class A2CAgent(OnPolicyAgent):
    """Takes one gradient step for the actor, and one for the critic, on each short rollout.

    `train` takes a `Trajectory` of shape [B, T] from `collect_policy`.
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
        bc_half_life: float | None = None,
        infer_actions: bool = False,
        encoder: EncoderFactory | None = None,
        head: HeadFactory | None = None,
        actor_network: Any = None,
        value_network: Any = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        features: TaskFeatures | None = None,
        actor_config: ActorConfig | None = None,
    ) -> None:
        config = common.config_from(OnPolicyConfig, locals())
        super().__init__(time_step_spec, action_spec, config, _INFERENCE, lambda_value=lambda_value)

    def _step(
        self, experience: Trajectory, weights: Any, expert_indices: tf.Tensor, bc_weight: Any
    ) -> list[tf.Tensor]:
        samples = self._standardized(self._samples(experience, weights))
        self._value_normalizer.update(flat(samples.value_target), flat(samples.weight))
        actor_updater, critic_updater = self._updaters
        value_loss = critic_updater.step(lambda: self._critic_objective(samples))
        terms = actor_updater.step(
            lambda: self._actor_objective(samples, expert_indices, bc_weight)
        )
        self._track_observations(samples, self._actor.preprocessor.normalizer)
        return [value_loss[0], *tf.unstack(terms)]
