"""Repeatable draws of actions, for tasks in which the greedy policy freezes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.networks.action_codec import class_count
from tfgail.networks.drawing import Drawing
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.noise import Noise, Predictor

# This is a prime, so that the noise falls in step with no cycle of the task.
_NOISE_ROWS = 509
# Noise that changed at every step would average out, and choose no route.
_STEPS_PER_CONTINUOUS_NOISE = 8
# How much of a choice's recorded log-frequency is taken off its log-probability, per temperature.
# People mostly wait, and a cold draw would otherwise wait even more than they did.
_PRIOR_CORRECTION = 0.8


def with_fixed_noise(
    policy: TFPolicy, recorded: Sequence[np.ndarray], greedy: Sequence[np.ndarray]
) -> ActingPolicy:
    """Returns the policy with `FixedNoise`, at a temperature of 0 until `change_acting` sets one.

    Args:
        policy: Any policy that does not play chunks.
        recorded: For each array of the action, its recorded values, [N, *shape].
        greedy: The same for the policy's greedy actions on those steps. What they miss of a
            continuous number sets the size of its noise.
    """
    noise = FixedNoise(policy.action_spec, recorded, greedy)
    return ActingPolicy(policy.time_step_spec, policy, noise)


class FixedNoise(Noise):
    """Perturbs the greedy action by a fixed table of noise. Its own state counts the steps.

    A choice is drawn by the Gumbel-max trick, so an illegal one is never taken. A continuous number
    gets normal noise.
    """

    leaves_bounds = True
    drawing: Drawing

    def __init__(
        self, action_spec: Any, recorded: Sequence[np.ndarray], greedy: Sequence[np.ndarray]
    ) -> None:
        super().__init__()
        random, self._specs = np.random.RandomState(0), tuple(tf.nest.flatten(action_spec))
        parts = zip(self._specs, recorded, greedy, strict=True)
        self._tables = tuple(_noise_table(random, *part) for part in parts)
        self.drawing = Drawing(0.0)

    def state_spec(self) -> Any:
        return tf.TensorSpec([1])

    def join(self, memory: Any, own: Any) -> Any:
        return memory, own

    def split(self, state: Any) -> tuple[Any, Any]:
        return state[0], state[1]

    def advanced(self, own: tf.Tensor) -> tf.Tensor:
        """Wraps around with the table, since a float cannot count for ever."""
        return (own + 1) * tf.cast(own < _NOISE_ROWS - 1.5, tf.float32)

    def act(self, predictor: Predictor, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        (memory, steps), actions = state, []
        mode, next_memory = predictor.mode(time_step, memory)
        chances = [None] * len(self._tables)
        if any(predictor.has_probabilities):
            chances = predictor.probabilities(time_step, memory)[0]
        parts = zip(self._specs, tf.nest.flatten(mode), chances, self._tables, strict=True)
        for spec, action, chance, table in parts:
            noise = self.drawing(table, tf.cast(steps[:, 0], tf.int32))
            if specs.is_continuous(spec):
                action += tf.cast(noise, spec.dtype)
            elif chance is not None:
                scores = tf.math.log(tf.maximum(chance, 1e-30)) + noise[..., : chance.shape[-1]]
                choice = tf.cast(tf.argmax(scores, -1), tf.float32) + specs.bounds(spec)[0]
                action = tf.cast(choice, spec.dtype)
            actions.append(action)
        state = next_memory, self.advanced(steps)
        return PolicyStep(tf.nest.pack_sequence_as(mode, actions), state)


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
