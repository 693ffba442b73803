"""`PyPolicy`s that act on batches of NumPy arrays, for collection and evaluation.

Calling TensorFlow costs several times more than a small MLP's arithmetic, so `as_py_policy` mirrors
such an actor in NumPy. Every other policy runs as a `tf.function`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs import array_spec, tensor_spec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.core.ends import FIRST
from tfgail.networks.actor import Actor
from tfgail.networks.builder import default_head
from tfgail.networks.encoders.base import FlatEncoder
from tfgail.networks.encoders.convolutional import ConvolutionalEncoder
from tfgail.networks.heads.nested import head_for
from tfgail.networks.mlp import MLP
from tfgail.networks.preprocessor import CLIP
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.noisy_policy import OUNoisePolicy

_ACTIVATIONS: dict[str, Callable] = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


def as_py_policy(policy: TFPolicy, seed: int) -> "BatchedPyPolicy":
    """Returns the fastest `PyPolicy` that acts as `policy` does."""
    if isinstance(policy, ActorPolicy) and _can_mirror(policy.actor, explores=not policy.greedy):
        return NumpyActorPolicy(policy, seed)
    if isinstance(policy, OUNoisePolicy) and _can_mirror(policy.actors[0], explores=False):
        return NumpyOUNoisePolicy(policy, seed)
    return GraphPolicy(policy)


def is_plain_mlp(policy: TFPolicy) -> bool:
    """Returns whether the policy is a built-in MLP from one array of numbers to another."""
    return isinstance(policy, ActorPolicy) and _can_mirror(policy.actor, explores=False)


def stack_in_time(nests: Sequence[Any]) -> Any:
    """Stacks T nests of [B, ...] arrays into one of [B, T, ...]."""
    if isinstance(nests[0], np.ndarray):  # Flattening them one by one takes far longer.
        return np.stack(nests, 1)
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves, 1), *nests)


class BatchedPyPolicy(PyPolicy):
    """A `PyPolicy` with the specs of a `TFPolicy`, which takes batched time steps."""

    def __init__(self, policy: Any) -> None:
        given = (
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
        )
        super().__init__(*tensor_spec.to_array_spec(given))

    def update_weights(self) -> None:
        """Takes up the `TFPolicy`'s current weights, if it acts on a copy of them."""

    def peek(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """Returns a step whose action will not be taken."""
        return self.action(time_step, policy_state)

    def rollout_info(self, observations: Any, actions: Any, infos: list[Any]) -> Any:
        """Returns the policy info, [B, T, ...], of a rollout, given that of each of its steps."""
        return stack_in_time(infos)


class GraphPolicy(BatchedPyPolicy):
    """Runs any `TFPolicy` as a `tf.function`."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy)
        self._policy, self._graph = policy, tf.function(policy.action, autograph=False)

    def _get_initial_state(self, batch_size: int) -> Any:
        return self._policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._graph(time_step, policy_state)
        return step._replace(action=tf.nest.map_structure(np.asarray, step.action))


class RandomPolicy(BatchedPyPolicy):
    """Takes uniformly random legal actions, with the specs and the action mask of `policy`."""

    def __init__(self, policy: TFPolicy, seed: int) -> None:
        super().__init__(policy)
        self._random = np.random.RandomState(seed)
        self._splitter = policy.observation_and_action_constraint_splitter
        if self._splitter:
            self._head = head_for(policy.action_spec, default_head(1.0))
            self._legal_sample = tf.function(self._sample_with_mask, autograph=False)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        outer_shape = time_step.step_type.shape
        action = array_spec.sample_spec_nest(self.action_spec, self._random, outer_shape)
        if self._splitter:
            seed = self._random.randint(2**31, size=2)
            action = self._legal_sample(time_step.observation, action, seed)
        return PolicyStep(tf.nest.map_structure(np.asarray, action), policy_state)

    def _sample_with_mask(self, observation: Any, unmasked: Any, seed: tf.Tensor) -> Any:
        codec, unmasked = self._head.codec, self._head.codec.flatten(unmasked)
        uniform = tf.zeros([unmasked.shape[0], self._head.size])
        legal = self._head.sample(self._head.read(uniform, self._splitter(observation)[1]), seed)
        return codec.unflatten(tf.where(codec.is_continuous, unmasked, legal))


class NumpyActorPolicy(BatchedPyPolicy):
    """Mirrors an `ActorPolicy`. Its info is computed for a whole rollout at once."""

    def __init__(self, policy: ActorPolicy, seed: int) -> None:
        super().__init__(policy)
        self._mirror, self._head = _Mirror(policy.actor), policy.actor.head
        self._random = None if policy.greedy else np.random.default_rng(seed)
        self._shape, self._dtype = (-1, *self.action_spec.shape), self.action_spec.dtype
        self._log_probability = tf.function(policy.log_probability, autograph=False)
        self.update_weights()

    def update_weights(self) -> None:
        self._mirror.update()
        self._sample: Any = self._head.numpy_sampler(self._random)

    def rollout_info(self, observations: Any, actions: Any, infos: list[Any]) -> Any:
        if not self.info_spec:
            return ()
        log_probability = self._log_probability(observations, actions).numpy()
        return {"log_probability": log_probability.reshape(actions.shape[:2])}

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        action = self._sample(self._mirror(time_step.observation))
        return PolicyStep(action.astype(self._dtype, copy=False).reshape(self._shape), (), ())


class NumpyOUNoisePolicy(BatchedPyPolicy):
    """Mirrors an `OUNoisePolicy`."""

    def __init__(self, policy: OUNoisePolicy, seed: int) -> None:
        super().__init__(policy)
        self._policy, self._random = policy, np.random.default_rng(seed)
        self._mirrors = [_Mirror(actor) for actor in policy.actors]
        self._codec = policy.actors[0].head.codec
        self._mode: Any = policy.actors[0].head.numpy_sampler(None)
        self.update_weights()

    def update_weights(self) -> None:
        for mirror in self._mirrors:
            mirror.update()

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        codec, spec, count = self._codec, self.action_spec, len(self._mirrors)
        mode = np.empty(policy_state.shape, np.float32)
        for row, mirror in enumerate(self._mirrors):
            mode[row::count] = self._mode(mirror(time_step.observation[row::count]))
        kept = np.where(time_step.step_type == FIRST, 0, 1 - self._policy.damping)[:, None]
        noise = kept * policy_state + self._policy.stddev * self._random.standard_normal(mode.shape)
        action = codec.clip_numpy(mode + codec.radius * noise)
        return PolicyStep(action.astype(spec.dtype).reshape(-1, *spec.shape), noise, ())


class _Mirror:
    """Computes an actor's output in NumPy, with the weights that it had at the last `update`."""

    def __init__(self, actor: Actor) -> None:
        normalizer, mlp = actor.preprocessor.normalizer, actor.projection
        assert normalizer is not None and isinstance(mlp, MLP)
        self._unwrapped = actor.preprocessor.unwrapped if actor.preprocessor.periods.any() else None
        self._activation = _ACTIVATIONS[mlp.activation]
        self._weights = tf.function(
            lambda: (tf.identity(normalizer.mean), normalizer.scale, mlp.layers()), autograph=False
        )

    def update(self) -> None:
        self._mean, self._scale, layers = tf.nest.map_structure(np.asarray, self._weights())
        *self._hidden, (self._last_kernel, self._last_bias) = layers

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        x = observation.reshape(len(observation), len(self._mean))
        x = self._unwrapped(x, np.floor) if self._unwrapped else x
        x = np.minimum(np.maximum((x - self._mean) / self._scale, -CLIP), CLIP)
        for kernel, bias in self._hidden:
            x = self._activation(x.dot(kernel) + bias)
        return x.dot(self._last_kernel) + self._last_bias


def _can_mirror(actor: Actor, *, explores: bool) -> bool:
    """Returns whether the actor is a plain MLP from one array of numbers to one action array."""
    preprocessor, spec, head = actor.preprocessor, actor.preprocessor.spec, actor.head
    return (
        not (preprocessor.observation_fn or preprocessor.splitter or spec.images)
        and not (tf.nest.is_nested(spec.observation) or tf.nest.is_nested(head.codec.spec))
        and specs.is_continuous(spec.observation)
        and type(actor.encoder) in (FlatEncoder, ConvolutionalEncoder)
        and isinstance(actor.projection, MLP)
        and actor.projection.activation in _ACTIVATIONS
        and head.numpy_sampler(np.random.default_rng(0) if explores else None) is not None
    )
