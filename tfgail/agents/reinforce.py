"""REINFORCE (Williams 1992)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.agents.descent import Descent, Objective, compiled
from tfgail.agents.on_policy import OnPolicyAgent, Samples, flat
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import LAST, is_step
from tfgail.core.errors import check_integers
from tfgail.networks.normalizer import Normalizer


class ReinforceAgent(OnPolicyAgent):
    """Follows the gradient of the discounted return to the end of each episode.

    `train` takes whole episodes from `collect_policy`, as a `Trajectory` of shape [B, T] that may
    be padded with boundaries. An episode that a time limit or the end of its row cuts off is
    learned from; its return is completed by the baseline, if there is one.

    Args:
        time_step_spec: The environment's.
        action_spec: One discrete or continuous array.
        episodes_per_update: Calls of `train` add up their gradients until they have seen this many
            episodes. The update then equals that of one call on all of them.
        baseline: Learns a value function, and subtracts it from the returns.
        greedy: Whether `policy` takes the likeliest action or samples. An export is always greedy.

    The other arguments mean what they do for `PPOAgent`.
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
    ) -> None:
        check_integers(1, episodes_per_update=episodes_per_update)
        super().__init__(
            time_step_spec,
            action_spec,
            demonstrations=demonstrations,
            bc_steps=bc_steps,
            bc_weight=bc_weight,
            actor_layers=actor_layers,
            value_layers=(value_layers or ()) if baseline else None,
            memory_size=memory_size,
            observation_fn=observation_fn,
            initial_std=initial_std,
            learning_rate=learning_rate,
            value_learning_rate=value_learning_rate,
            optimizer=optimizer,
            value_optimizer=value_optimizer,
            discount_factor=discount_factor,
            lambda_value=1.0,
            entropy_regularization=entropy_regularization,
            gradient_clipping=gradient_clipping,
            greedy=greedy,
            train_step_counter=train_step_counter,
        )
        self._episodes_per_update = episodes_per_update
        descents = [self._actor_descent, *([self._critic_descent] if baseline else [])]
        self._sums = [_GradientSum(descent) for descent in descents]
        # Statistics too must stand still between updates, so they wait here.
        self._waiting_values = Normalizer()
        self._waiting_observations = Normalizer(self._actor.encoder.normalizer.mean.shape)
        self._waiting_episodes = tf.Variable(0, trainable=False, name="waiting_episodes")
        self._compiled_update = compiled(self._update)

    def _scaled(self, samples: Samples) -> Samples:
        """Scales by past returns only, so that one episode's gradient depends on no other."""
        return samples._replace(advantage=samples.advantage / self._value_scale.scale)

    def _update(
        self, experience: Trajectory, weights: Any, expert_indices: tf.Tensor
    ) -> list[tf.Tensor]:
        samples = self._scaled(self._samples(experience, weights))
        weight = tf.reduce_sum(samples.weight)
        terms = self._sums[0].add(lambda: self._actor_objective(samples, expert_indices), weight)
        value_loss = tf.zeros(1)
        if self._critic is not None:
            value_loss = self._sums[1].add(lambda: self._critic_objective(samples), weight)
        self._waiting_values.update(flat(samples.value_target), flat(samples.weight))
        self._follow_observations(experience, weights, self._waiting_observations)

        # An episode counts where it ends, or where its row does.
        stops = tf.pad(
            experience.step_type[:, 1:-1] == LAST, [[0, 0], [0, 1]], constant_values=True
        )
        episodes = tf.reduce_sum(tf.cast(is_step(experience.step_type[:, :-1]) & stops, tf.int32))
        due = self._waiting_episodes.assign_add(episodes) >= self._episodes_per_update
        tf.cond(due, self._apply, lambda: None)
        return [value_loss[0], *tf.unstack(terms)]

    def _apply(self) -> None:
        for gradient_sum in self._sums:
            gradient_sum.apply()
        self._value_scale.absorb(self._waiting_values)
        self._actor.encoder.normalizer.absorb(self._waiting_observations)
        self._waiting_episodes.assign(0)


class _GradientSum(tf.Module):
    """The weighted mean of several objectives' gradients, applied as one step."""

    def __init__(self, descent: Descent) -> None:
        super().__init__()
        self._descent = descent
        self._sums = [
            tf.Variable(tf.zeros_like(v), trainable=False, name="sum") for v in descent.moved
        ]
        self._weight = tf.Variable(0.0, trainable=False, name="weight")

    def add(self, objective: Objective, weight: tf.Tensor) -> tf.Tensor:
        gradients, figures = self._descent.gradients(objective)
        for total, gradient in zip(self._sums, gradients, strict=True):
            total.assign_add(weight * gradient)
        self._weight.assign_add(weight)
        return figures

    def apply(self) -> None:
        self._descent.apply([tf.math.divide_no_nan(total, self._weight) for total in self._sums])
        for total in (*self._sums, self._weight):
            total.assign(tf.zeros_like(total))
