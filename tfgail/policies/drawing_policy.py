"""A policy that draws its actions repeatably, for tasks in which the greedy one freezes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.acting import Acting
from tfgail.networks.action_codec import class_count
from tfgail.networks.drawing import Drawing
from tfgail.policies.adapters import adapter_for
from tfgail.storage import tracking

# This is a prime, so that the noise falls in step with no cycle of the task.
_NOISE_ROWS = 509
# Noise that changed at every step would average out, and choose no route.
_STEPS_PER_CONTINUOUS_NOISE = 8
# How much of a choice's recorded log-frequency is taken off its log-probability, per temperature.
# People mostly wait, and a cold draw would otherwise wait even more than they did.
_PRIOR_CORRECTION = 0.8


class DrawingPolicy(TFPolicy):
    """Perturbs any policy's greedy action by a fixed table of noise. Its state counts the steps.

    A choice is drawn by the Gumbel-max trick, so an illegal one is never taken. A continuous number
    gets normal noise. At a temperature of 0, it is the greedy policy.

    Args:
        policy: The policy, which must not play chunks.
        recorded: For each array of the action, its recorded values, [N, *shape].
        greedy: The same for the policy's greedy actions on those steps. What they miss of a
            continuous number sets the size of its noise.

    Attributes:
        adapter: Reads the wrapped policy.
    """

    def __init__(
        self, policy: TFPolicy, recorded: Sequence[np.ndarray], greedy: Sequence[np.ndarray]
    ) -> None:
        state_spec = policy.policy_state_spec, tf.TensorSpec([1])
        super().__init__(policy.time_step_spec, policy.action_spec, state_spec)
        self._policy, self._drawing, self.adapter = policy, Drawing(0.0), adapter_for(policy)
        random = np.random.RandomState(0)
        parts = zip(tf.nest.flatten(policy.action_spec), recorded, greedy, strict=True)
        self._tables = tuple(_noise_table(random, *part) for part in parts)

    @property
    def acting(self) -> Acting:
        """How it draws its actions."""
        return Acting(self._drawing.temperature, self._drawing.first_row)

    def change_acting(self, acting: Acting) -> None:
        """Acts in another way from now on, also in functions that are traced."""
        self._drawing.change(acting.temperature, acting.first_noise)

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """Its variables keep the names that they have in the wrapped policy."""
        owner: Any = self._policy if tracking.is_checkpoint(save_type) else super()
        return owner._trackable_children(save_type, **kwargs)

    def _get_initial_state(self, batch_size: Any) -> Any:
        outer_shape = [] if batch_size is None else [batch_size]
        return self._policy.get_initial_state(batch_size), tf.zeros([*outer_shape, 1])

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(*self.draw(time_step, policy_state))

    def draw(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns the action for a batch of time steps, and the next state."""
        (memory, steps), actions = state, []
        mode, next_memory = self.adapter.mode(time_step, memory)
        chances = [None] * len(self._tables)
        if any(self.adapter.has_probabilities):
            chances = self.adapter.probabilities(time_step, memory)[0]
        leaves, modes = tf.nest.flatten(self.action_spec), tf.nest.flatten(mode)
        for spec, action, chance, table in zip(leaves, modes, chances, self._tables, strict=True):
            noise = self._drawing(table, tf.cast(steps[:, 0], tf.int32))
            if specs.is_continuous(spec):
                action += tf.cast(noise, spec.dtype)
            elif chance is not None:
                scores = tf.math.log(tf.maximum(chance, 1e-30)) + noise[..., : chance.shape[-1]]
                choice = tf.cast(tf.argmax(scores, -1), tf.float32) + specs.bounds(spec)[0]
                action = tf.cast(choice, spec.dtype)
            actions.append(action)
        return tf.nest.pack_sequence_as(self.action_spec, actions), (next_memory, _next(steps))


class DrawingAdapter:
    """Reads a `DrawingPolicy` for an export. Only its mode differs from the wrapped policy's."""

    def __init__(self, policy: DrawingPolicy) -> None:
        wrapped = policy.adapter
        self.mode, self.mean_observation = policy.draw, wrapped.mean_observation
        self.is_stochastic = wrapped.is_stochastic
        self.has_probabilities = wrapped.has_probabilities
        self.probabilities = _counting(wrapped.probabilities)
        self.sample = _counting(wrapped.sample)


def _counting(method: Callable[..., Any]) -> Callable[..., Any]:
    def counted(time_step: TimeStep, state: Any, *arguments: Any) -> tuple[Any, Any]:
        result, memory = method(time_step, state[0], *arguments)
        return result, (memory, _next(state[1]))

    return counted


def _next(steps: tf.Tensor) -> tf.Tensor:
    """Wraps around with the table, since a float cannot count for ever."""
    return (steps + 1) * tf.cast(steps < _NOISE_ROWS - 1.5, tf.float32)


def _noise_table(
    random: np.random.RandomState, spec: Any, recorded: np.ndarray, greedy: np.ndarray
) -> np.ndarray:
    if specs.is_continuous(spec):
        # The median ignores the rare steps at which an angle wraps around.
        deviation = 1.48 * np.median(np.abs(recorded - greedy), 0)
        noise = random.randn(_NOISE_ROWS, *spec.shape).repeat(_STEPS_PER_CONTINUOUS_NOISE, 0)
        return (deviation * noise[:_NOISE_ROWS]).astype(np.float32)
    classes = class_count(spec)
    frequencies = ((recorded - specs.bounds(spec)[0])[..., None] == np.arange(classes)).mean(0)
    # A choice that is hardly ever taken gains no more than one that is merely uncommon.
    correction = _PRIOR_CORRECTION * np.log(np.maximum(frequencies, 0.25 / classes))
    return (random.gumbel(size=(_NOISE_ROWS, *spec.shape, classes)) - correction).astype(np.float32)
