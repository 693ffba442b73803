"""REINFORCE (Williams 1992)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents import common
from tfgail.agents.arguments import documented
from tfgail.agents.cloning.generator import InferenceSchedule
from tfgail.agents.gradient_updater import GradientUpdater, Objective
from tfgail.agents.rl.on_policy import OnPolicyAgent, OnPolicyConfig, Samples, flat
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST, is_step
from tfgail.core.errors import UserError, check_integers
from tfgail.core.features import TaskFeatures
from tfgail.networks.actor_config import ActorConfig
from tfgail.networks.builder import EncoderFactory, HeadFactory
from tfgail.networks.normalizer import Normalizer
from tfgail.networks.preprocessor import Splitter
from tfgail.storage.names import Module

_INFERENCE = InferenceSchedule(stages=10, early_updates=256, updates=64)


@documented
class ReinforceAgent(OnPolicyAgent):
    """Follows the gradient of the discounted return to the end of each episode.

    `train` takes whole episodes from `collect_policy`, as a `Trajectory` of shape [B, T] that may
    be padded with boundaries. An episode that a time limit or the end of its row cuts off is
    learned from; its return is completed by the baseline, if there is one.

    Args:
        episodes_per_update: Calls of `train` accumulate their gradients until they have seen this
            many episodes. The update then equals that of one call on all of them.
        baseline: Whether to learn a value function, and subtract it from the returns.
        greedy: Whether `policy` takes the likeliest action or samples. An export is always greedy.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        episodes_per_update: int = 1,
        baseline: bool = True,
        greedy: bool = True,
        demonstrations: Demonstrations | None = None,
        bc_steps: int = 0,
        bc_weight: float = 0.0,
        actor_layers: Sequence[int] = (64, 64),
        value_layers: Sequence[int] = (64, 64),
        memory_size: int = 0,
        observation_fn: Callable[[Any], Any] | None = None,
        initial_std: float | None = None,
        learning_rate: float = 3e-3,
        value_learning_rate: float = 1e-2,
        optimizer: Any = None,
        value_optimizer: Any = None,
        discount_factor: float = 0.99,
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
        check_integers(1, episodes_per_update=episodes_per_update)
        if value_network is not None and not baseline:
            raise UserError("value_network is the baseline, so it needs baseline = True.")
        super().__init__(
            time_step_spec,
            action_spec,
            config,
            _INFERENCE,
            lambda_value=1.0,
            has_critic=baseline,
            greedy=greedy,
        )
        self._episodes_per_update = episodes_per_update
        self._accumulators = [_GradientAccumulator(updater) for updater in self._updaters]
        # The statistics must not change between updates either, so they accumulate here.
        self._observations = self._actor.preprocessor.normalizer or Normalizer()
        self._pending_values = Normalizer()
        self._pending_observations = Normalizer(self._observations.mean.shape)
        self._pending_episodes = tf.Variable(0, trainable=False, name="pending_episodes")

    def stored_parts(self) -> dict[str, Any]:
        return super().stored_parts() | {
            "accumulators": self._accumulators,
            "pending/values": self._pending_values,
            "pending/observations": self._pending_observations,
            "pending/episodes": self._pending_episodes,
        }

    def _standardized(self, samples: Samples) -> Samples:
        """Scales by past returns only, so that one episode's gradient depends on no other."""
        return samples._replace(advantage=samples.advantage / self._value_normalizer.scale)

    def _step(
        self, experience: Trajectory, weights: Any, expert_indices: tf.Tensor, bc_weight: Any
    ) -> list[tf.Tensor]:
        samples = self._standardized(self._samples(experience, weights))
        weight, value_loss = tf.reduce_sum(samples.weight), tf.zeros(1)
        terms = self._accumulators[0].add(
            lambda: self._actor_objective(samples, expert_indices, bc_weight), weight
        )
        if self._critic is not None:
            value_loss = self._accumulators[1].add(lambda: self._critic_objective(samples), weight)
        self._pending_values.update(flat(samples.value_target), flat(samples.weight))
        self._track_observations(samples, self._pending_observations)

        # An episode counts where it ends, or where its row does.
        stops = tf.pad(
            experience.step_type[:, 1:-1] == LAST, [[0, 0], [0, 1]], constant_values=True
        )
        episodes = tf.reduce_sum(tf.cast(is_step(experience.step_type[:, :-1]) & stops, tf.int32))
        is_due = self._pending_episodes.assign_add(episodes) >= self._episodes_per_update
        tf.cond(is_due, self._apply, lambda: None)
        return [value_loss[0], *tf.unstack(terms)]

    def _apply(self) -> None:
        for accumulator in self._accumulators:
            accumulator.apply()
        self._value_normalizer.absorb(self._pending_values)
        self._observations.absorb(self._pending_observations)
        self._pending_episodes.assign(0)


class _GradientAccumulator(Module):
    """Applies the weighted mean of several objectives' gradients as one step."""

    def __init__(self, updater: GradientUpdater) -> None:
        super().__init__()
        self._updater = updater
        self._sums = [
            tf.Variable(tf.zeros_like(v), trainable=False, name="sum") for v in updater.variables
        ]
        self._weight = tf.Variable(0.0, trainable=False, name="weight")

    def stored_parts(self) -> dict[str, Any]:
        return {"sums": self._sums, "weight": self._weight}

    def add(self, objective: Objective, weight: tf.Tensor) -> tf.Tensor:
        gradients, metrics = self._updater.gradients(objective)
        for total, gradient in zip(self._sums, gradients, strict=True):
            total.assign_add(weight * gradient)
        self._weight.assign_add(weight)
        return metrics

    def apply(self) -> None:
        self._updater.apply([tf.math.divide_no_nan(total, self._weight) for total in self._sums])
        for total in (*self._sums, self._weight):
            total.assign(tf.zeros_like(total))
