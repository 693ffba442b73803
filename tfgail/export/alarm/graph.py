"""The alarm as it runs inside an export, in a few operations that every format has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgail.export.alarm.readings import Readings

# The weight of each step in a running mean, which so spans about 70 steps.
SMOOTHING = 0.015
# One step counts in a running mean as at most this many times its limit, so a glitch fades soon.
_MAX_STEP = 4.0
# It counts this much where the task looks done, since a loop may stay there far longer than shown.
_AT_THE_END = 0.75
# The state starts with these, which the runner and the server find by the export's description.
COUNTERS = ("distance", "disagreement", "steps", "started")
# Standardised readings are clipped here, so that no square overflows.
_MAX_DEVIATIONS = 1e6
# A reading whose last change was below this many deviations has come to rest, and is not stuck.
_SETTLED = 1e-4


@dataclasses.dataclass(frozen=True)
class Features:
    """Standardised readings, with one random hidden layer that follows their curved manifold."""

    mean: np.ndarray
    scale: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray


@dataclasses.dataclass(frozen=True)
class Regression:
    """Affine maps of the features, each a matrix whose last row is the bias.

    Attributes:
        whitening: Gives a vector whose norm is the Mahalanobis distance from the fitted features.
        actions: Predicts the standardised continuous actions.
        phase: Predicts the fraction of the episode that has passed.
    """

    whitening: np.ndarray
    actions: np.ndarray
    phase: np.ndarray


@dataclasses.dataclass(frozen=True)
class Limits:
    """The value of each check at which `novelty` is 1. An infinite limit turns its check off.

    Attributes:
        distance: Of one observation from the recorded ones.
        floors: For each sensor that is never near zero, a column with the reciprocal of its least
            believable norm at each of its readings. Smaller units or a black camera fall below it.
        first_floors: The same for arrays that are never near zero at an episode's first step.
        mean_distance: The running mean of the distance.
        disagreement: The running mean of the distance from the policy's action to the regression's.
        jump: The change in the readings in one step.
        repeats: For each sensor, the successive steps in which its readings stay exactly the same.
        steps: The steps since the episode started, or last looked like the recordings' ends.
        final_phase: The predicted phase from which it does look like them.
    """

    distance: float
    floors: np.ndarray
    first_floors: np.ndarray
    mean_distance: float
    disagreement: float
    jump: float
    repeats: np.ndarray
    steps: float
    final_phase: float


@dataclasses.dataclass(frozen=True)
class Alarm:
    """A fitted alarm. It holds statistics of the observations, and none of the observations.

    Attributes:
        readings: Reads an observation.
        features: Maps the readings to features.
        regression: Maps the features to all that is checked.
        action_readings: Reads an action.
        action_scaling: The affine map that selects and standardises its continuous numbers.
        sensors: Which readings belong to each sensor that is checked for being stuck.
        limits: The calibrated limits.
        episodes: The number of episodes that calibrated them.
    """

    readings: Readings
    features: Features
    regression: Regression
    action_readings: Readings
    action_scaling: np.ndarray
    sensors: np.ndarray
    limits: Limits
    episodes: int

    @property
    def state_spec(self) -> tf.TensorSpec:
        """The `COUNTERS`, the last readings and each sensor's repeats. An episode starts at 0."""
        return tf.TensorSpec([len(COUNTERS) + sum(self.sensors.shape)])

    def describe(self, state_name: str | None) -> dict[str, Any]:
        """Returns the entry of tfgail.json, given the name of the state if the export has one."""
        limits = self.limits
        has_floors = limits.floors.size or (state_name and limits.first_floors.size)
        checks = {"distance": limits.distance, "near_zero": 1 if has_floors else np.inf}
        if state_name:
            checks |= {
                "mean_distance": limits.mean_distance,
                "disagreement": limits.disagreement,
                "jump": limits.jump,
                "stuck": limits.repeats.min(initial=np.inf),
                "overdue": limits.steps,
            }
        return {
            "episodes": self.episodes,
            "checks": [name for name, limit in checks.items() if np.isfinite(limit)],
            "state": state_name,
            "counters": COUNTERS if state_name else (),
            "overdue_steps": limits.steps if np.isfinite(checks.get("overdue", np.inf)) else None,
        }

    def novelty(self, observation: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns the novelty of a batch of flattened observations, each taken alone."""
        features = tf.concat(self._features(observation), 1)
        mapping, sums = self._alone(self.limits.floors)
        norms = tf.sqrt(tf.square(_affine(features, mapping)) @ _f32(sums))
        return tf.reduce_max(self._as_checks(norms), 1)

    def step(
        self, observation: Sequence[tf.Tensor], action: Sequence[tf.Tensor], state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the largest of all the checks, each divided by its limit, and the next state."""
        limits, (size, sensors) = self.limits, self.sensors.shape
        means, steps, started, before, repeats = tf.split(state, [2, 1, 1, size, sensors], 1)
        (now, hidden), (mapping, sums) = self._features(observation), self._in_time()
        acted = [self.action_readings.of_batch(action)] if self.action_scaling.size else []
        mapped = _affine(tf.concat([now, hidden, *acted], 1), mapping)
        phase, errors = tf.split(mapped, [1, mapping.shape[1] - 1], 1)
        norms = tf.sqrt(tf.square(tf.concat([errors, now - before], 1)) @ _f32(sums))
        counts = 1 + limits.floors.shape[1], limits.first_floors.shape[1]
        alone, sustained, jump, changes = tf.split(norms, [sum(counts), 2, 1, sensors], 1)
        alone = self._as_checks(alone) * (1 - started * _f32(np.repeat([0, 1], counts)))

        is_under_way = _is(phase < limits.final_phase)
        weight = SMOOTHING * _AT_THE_END + SMOOTHING * (1 - _AT_THE_END) * is_under_way
        means = (1 - SMOOTHING) * means + weight * tf.minimum(sustained, _MAX_STEP)
        steps = (steps + 1 / limits.steps) * is_under_way
        # A count starts with a real change, and goes on while there is none at all.
        counting = _is(changes <= 0) * _is(repeats > 0)
        repeats = counting * repeats + (counting + _is(changes > _SETTLED)) / _f32(limits.repeats)
        checks = tf.concat([alone, means, jump * started, steps, repeats], 1)
        state = tf.concat([means, steps, tf.maximum(started, 1.0), now, repeats], 1)
        return tf.reduce_max(checks, 1), state

    def _features(self, observation: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.features
        standard = (self.readings.of_batch(observation) - features.mean) * (1 / features.scale)
        standard = tf.maximum(tf.minimum(standard, _MAX_DEVIATIONS), -_MAX_DEVIATIONS)
        return standard, tf.nn.relu(tf.nn.bias_add(standard @ features.kernel, features.bias))

    def _as_checks(self, norms: tf.Tensor) -> tf.Tensor:
        """Keeps the distance. A sensor's norm becomes 1 at its floor, and 2 at zero."""
        is_floor = np.arange(norms.shape[1]) > 0
        return _f32(1 - 2 * is_floor) * norms + _f32(2 * is_floor) if is_floor.any() else norms

    # Each check is the norm of some affine functions of the features. Operations cost more than
    # arithmetic here, so one product gives all those functions, and another adds up their squares.

    def _alone(self, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns both matrices for the distance, and for the norm of each sensor with a floor."""
        whitening = self.regression.whitening
        raw = np.zeros((len(whitening), len(floors)))
        raw[: len(floors)], raw[-1] = np.diag(self.features.scale), self.features.mean
        is_used, largest = floors.any(1), floors.max(1, initial=0, keepdims=True)
        weights = np.square(floors[is_used] / largest[is_used])
        distance = np.full((whitening.shape[1], 1), self.limits.distance**-2)
        mapping = np.hstack([whitening, (raw * largest.T)[:, is_used]])
        return mapping, _block_diagonal(distance, weights)

    def _in_time(self) -> tuple[np.ndarray, np.ndarray]:
        """Adds the phase and the action's error to the first, and the changes to the second."""
        limits, regression, scaling = self.limits, self.regression, self.action_scaling
        alone, sums = self._alone(np.hstack([limits.floors, limits.first_floors]))
        mapping = np.hstack([regression.phase, alone, -regression.actions])
        if scaling.size:
            taken = np.pad(scaling, [(0, 0), (mapping.shape[1] - scaling.shape[1], 0)])
            mapping = np.vstack([mapping[:-1], taken[:-1], mapping[-1:] + taken[-1:]])
        sums = _block_diagonal(
            np.column_stack([sums, (sums[:, 0] > 0) * limits.mean_distance**-2]),
            np.full((regression.actions.shape[1], 1), limits.disagreement**-2),
            np.column_stack([~self.readings.wraps * limits.jump**-2, self.sensors]),
        )
        return mapping, sums


def _block_diagonal(*blocks: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *(x.shape[1] for x in blocks)])
    margins = zip(starts[:-1], starts[-1] - starts[1:], strict=True)
    return np.vstack([np.pad(x, [(0, 0), each]) for x, each in zip(blocks, margins, strict=True)])


def _affine(x: tf.Tensor, matrix: np.ndarray) -> tf.Tensor:
    return tf.nn.bias_add(x @ _f32(matrix[:-1]), _f32(matrix[-1]))


def _is(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(condition, tf.float32)


def _f32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32)
