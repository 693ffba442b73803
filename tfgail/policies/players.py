"""Runs a policy step by step on NumPy arrays.

Calling TensorFlow costs several times more than a small network's arithmetic, so our own policies
on a vector of numbers are mirrored in NumPy. Every other policy runs as a `tf.function`.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import array_spec, tensor_spec
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.ends import FIRST
from tfgail.networks.actor import Actor
from tfgail.networks.encoder import CLIP
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.noisy_policy import NoisyPolicy

_ACTIVATIONS: dict[str, Callable] = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


class Player(Protocol):
    def refresh(self) -> None:
        """Takes up the policy's current weights and starts a new stretch of steps."""

    def act(self, time_step: TimeStep, *, remember: bool = True) -> Any:
        """Returns a batch of actions. Without `remember`, the policy's memory does not advance."""

    def info(self, observations: Any, actions: Any) -> Any:
        """Returns the policy info, [B, T, ...], of the stretch with these steps."""


def player_for(policy: TFPolicy, seed: int) -> Player:
    if isinstance(policy, ActorPolicy) and _can_mirror(policy.actor):
        return NumpyPlayer(policy, seed)
    if isinstance(policy, NoisyPolicy) and _can_mirror(policy.actors[0]):
        return NoisyPlayer(policy, seed)
    return GraphPlayer(policy)


def stack_in_time(nests: list[Any]) -> Any:
    """Stacks T nests of [B, ...] arrays into one of [B, T, ...]."""
    if isinstance(nests[0], np.ndarray):  # Flattening them one by one takes far longer.
        return np.stack(nests, 1)
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves, 1), *nests)


def _can_mirror(actor: Actor) -> bool:
    encoder, spec = actor.encoder, actor.encoder.preprocessing.spec
    plain = not (encoder.preprocessing.function or encoder.image_shapes or actor.memory_size)
    numeric = not tf.nest.is_nested(spec) and specs.is_continuous(spec)
    return plain and numeric and actor.body.activation in _ACTIVATIONS


def _mirror(actor: Actor) -> Callable[[np.ndarray], np.ndarray]:
    """The actor's output as a NumPy function, with today's weights."""
    mean, scale, layers = tf.nest.map_structure(np.asarray, actor.snapshot())
    *hidden, (last_kernel, last_bias) = layers
    activation = _ACTIVATIONS[actor.body.activation]

    def output(observation: np.ndarray) -> np.ndarray:
        x = (observation.reshape(len(observation), len(mean)) - mean) / scale
        x = np.minimum(np.maximum(x, -CLIP), CLIP)
        for kernel, bias in hidden:
            x = activation(x.dot(kernel) + bias)
        return x.dot(last_kernel) + last_bias

    return output


class NumpyPlayer:
    """The twin of an `ActorPolicy`; the tests hold the two equal."""

    def __init__(self, policy: ActorPolicy, seed: int) -> None:
        self._actor = policy.actor
        self._shape = (-1, *policy.action_spec.shape)
        self._dtype = specs.numpy_dtype(policy.action_spec)
        self._random = None if policy.greedy else np.random.default_rng(seed)
        self._info = tf.function(policy.info, autograph=False) if policy.info_spec else None
        self.refresh()

    def refresh(self) -> None:
        self._output = _mirror(self._actor)
        self._choose = self._actor.head.twin(self._random)

    def act(self, time_step: TimeStep, *, remember: bool = True) -> np.ndarray:
        action = self._choose(self._output(time_step.observation))
        return action.astype(self._dtype, copy=False).reshape(self._shape)

    def info(self, observations: np.ndarray, actions: np.ndarray) -> Any:
        return (
            tf.nest.map_structure(np.asarray, self._info(observations, actions))
            if self._info
            else ()
        )


class NoisyPlayer:
    """The twin of a `NoisyPolicy`."""

    def __init__(self, policy: NoisyPolicy, seed: int) -> None:
        self._policy = policy
        self._head = policy.actors[0].head
        self._random = np.random.default_rng(seed)
        self._noise: Any = 0.0
        self.refresh()

    def refresh(self) -> None:
        self._outputs = [_mirror(actor) for actor in self._policy.actors]

    def act(self, time_step: TimeStep, *, remember: bool = True) -> np.ndarray:
        observation, every = time_step.observation, len(self._outputs)
        units = np.empty((len(observation), self._head.width), np.float32)
        for row, output in enumerate(self._outputs):
            units[row::every] = np.tanh(output(observation[row::every]))
        kept = np.where(time_step.step_type == FIRST, 0, 1 - self._policy.damping)[:, None]
        noise = kept * self._noise + self._policy.stddev * self._random.standard_normal(units.shape)
        if remember:
            self._noise = noise
        action = self._head.decode_numpy(units + noise)
        return action.astype(np.float32).reshape(-1, *self._head.shape)

    def info(self, observations: Any, actions: Any) -> Any:
        return ()


class RandomPlayer:
    """Uniformly random actions, to fill a replay before learning starts."""

    def __init__(self, action_spec: Any, seed: int) -> None:
        self._spec = tensor_spec.to_array_spec(action_spec)
        self._random = np.random.RandomState(seed)

    def refresh(self) -> None:
        """There are no weights."""

    def act(self, time_step: TimeStep, *, remember: bool = True) -> Any:
        return array_spec.sample_spec_nest(self._spec, self._random, time_step.step_type.shape)

    def info(self, observations: Any, actions: Any) -> Any:
        return ()


class GraphPlayer:
    """Any `TFPolicy`, with its memory carried from step to step."""

    def __init__(self, policy: TFPolicy) -> None:
        self._policy = policy
        self._action = tf.function(policy.action, autograph=False)
        self._state: Any = None
        self._batch_size = 0
        self._infos: list[Any] = []

    def refresh(self) -> None:
        self._infos = []

    def act(self, time_step: TimeStep, *, remember: bool = True) -> Any:
        if self._batch_size != len(time_step.step_type):
            self._batch_size = len(time_step.step_type)
            self._state = self._policy.get_initial_state(self._batch_size)
        step = self._action(time_step, self._state)
        if remember:
            self._state = step.state
        self._infos.append(step.info)
        return tf.nest.map_structure(np.asarray, step.action)

    def info(self, observations: Any, actions: Any) -> Any:
        return stack_in_time(self._infos)
