"""Runs a policy step by step on NumPy arrays.

Calling TensorFlow costs several times more than a small network's arithmetic, so an `ActorPolicy`
on a vector of numbers is mirrored in NumPy. Every other policy runs as a `tf.function`.
"""

from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.networks.encoder import CLIP
from tfgail.networks.heads import GaussianHead
from tfgail.policies.actor_policy import ActorPolicy


class Player(Protocol):
    def refresh(self) -> None:
        """Takes up the policy's current weights and starts a new stretch of steps."""

    def act(self, time_step: TimeStep, *, remember: bool = True) -> Any:
        """Returns a batch of actions. Without `remember`, the policy's memory does not advance."""

    def info(self, observations: Any, actions: Any) -> Any:
        """Returns the policy info, [B, T, ...], of the stretch with these steps."""


def player_for(policy: TFPolicy, seed: int) -> Player:
    spec = policy.time_step_spec.observation
    if (
        isinstance(policy, ActorPolicy)
        and not tf.nest.is_nested(spec)
        and specs.is_continuous(spec)
    ):
        return NumpyPlayer(policy, seed)
    return GraphPlayer(policy)


def stack_in_time(nests: list[Any]) -> Any:
    """Stacks T nests of [B, ...] arrays into one of [B, T, ...]."""
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves, 1), *nests)


class NumpyPlayer:
    """The twin of an `ActorPolicy`; the tests hold the two equal."""

    def __init__(self, policy: ActorPolicy, seed: int) -> None:
        self._policy = policy
        self._head = policy.actor.head
        self._dtype = specs.numpy_dtype(policy.action_spec)
        self._random = np.random.default_rng(seed)
        self._info = tf.function(policy.info, autograph=False)
        self.refresh()

    def refresh(self) -> None:
        actor = self._policy.actor
        self._mean = actor.encoder.normalizer.mean.numpy()
        self._scale = actor.encoder.normalizer.scale.numpy()
        *self._hidden, self._last = (
            (kernel.numpy(), bias.numpy()) for kernel, bias in actor.body.layers()
        )
        if isinstance(self._head, GaussianHead):
            self._deviation = np.exp(self._head.log_std.numpy())

    def act(self, time_step: TimeStep, *, remember: bool = True) -> np.ndarray:
        head, batch = self._head, len(time_step.observation)
        x = (time_step.observation.reshape(batch, -1) - self._mean) / self._scale
        x = np.minimum(np.maximum(x, -CLIP), CLIP)
        for kernel, bias in self._hidden:
            x = np.tanh(x.dot(kernel) + bias)
        x = x.dot(self._last[0]) + self._last[1]
        if isinstance(head, GaussianHead):
            if not self._policy.greedy:
                x += self._deviation * self._random.standard_normal(x.shape, np.float32)
            action = np.minimum(np.maximum(head.centre + head.radius * x, head.low), head.high)
        else:
            if not self._policy.greedy:
                x = x + self._random.gumbel(size=x.shape)
            action = (x.reshape(batch, head.width, -1) + head.mask).argmax(-1) + head.low
        return action.astype(self._dtype, copy=False).reshape(batch, *head.shape)

    def info(self, observations: np.ndarray, actions: np.ndarray) -> Any:
        return tf.nest.map_structure(np.asarray, self._info(observations, actions))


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
