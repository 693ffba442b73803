"""What an export computes from a policy: greedy actions, probabilities, samples and chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.epsilon_greedy_policy import EpsilonGreedyPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.specs.tensor_spec import BoundedTensorSpec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import specs
from tfgail.networks.heads.categorical import CategoricalHead, QHead
from tfgail.networks.preprocessor import zeros_of
from tfgail.policies.actor_policy import ActorPolicy
from tfgail.policies.chunk_policy import ChunkPolicy
from tfgail.policies.sequence_policy import SequencePolicy

tfd = tfp.distributions


class DeployedPolicy(TFPolicy):
    """Takes a policy's clipped mode, and replaces any NaN or infinity that it is given.

    It has no `distribution`, which would need TensorFlow Probability to be loaded. Its other
    methods take a batch of time steps and a state, and return their result and the next state.

    Args:
        policy: The policy to deploy.
        policy_specs: Its time step, action and state specs, with the names to save them under.

    Attributes:
        is_stochastic: Whether `sample` applies.
        has_probabilities: For each array of the action, whether `probabilities` describes it.
        queue_options: How the policy plays its chunks, or None if it has none.
    """

    def __init__(self, policy: TFPolicy, policy_specs: tuple[Any, Any, Any]) -> None:
        super().__init__(*policy_specs, clip=False)
        self._policy = policy
        self._adapter: _HeadAdapter | _DistributionAdapter
        if isinstance(policy, ActorPolicy):
            self._adapter = _HeadAdapter(policy)
        elif isinstance(policy, ChunkPolicy | SequencePolicy) and policy.actor is not None:
            self._adapter = _PlannerAdapter(policy)
        else:
            self._adapter = _DistributionAdapter(policy)
        self._mean_observation = _nearest_in_bounds(
            self._adapter.mean_observation(), self.time_step_spec.observation
        )
        self.is_stochastic = self._adapter.is_stochastic
        queue = policy.planner.queue if isinstance(self._adapter, _PlannerAdapter) else None
        self.queue_options = queue.options if queue else None
        self.has_probabilities = self._adapter.has_probabilities

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[list[tf.Tensor], Any]:
        """Returns [B, *shape, classes] for each array of the action that `has_probabilities`."""
        found, state = self._run(self._adapter.probabilities, time_step, state)
        return [each for each in found if each is not None], state

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        """Returns random actions inside the bounds, which depend on the integer `seed` alone."""
        action, state = self._run(self._adapter.sample, time_step, state, tf.stack([seed, 0]))
        return self._in_bounds(action), state

    def predict_chunk(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        """Returns the greedy plan, [B, chunk_size, *shape] for each array of the action."""
        assert isinstance(self._adapter, _PlannerAdapter)
        plan, state = self._run(self._adapter.plan, time_step, state)
        return self._in_bounds(plan), state

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        action, state = self._on_finite_input(self._adapter.mode, time_step, policy_state)
        return PolicyStep(self._in_bounds(action), state)

    def _run(self, method: Callable[..., Any], time_step: TimeStep, state: Any, *args: Any) -> Any:
        """Clears the state of each row that starts an episode first, as `action` does."""
        state = self._maybe_reset_state(time_step, state)
        return self._on_finite_input(method, time_step, state, *args)

    def _on_finite_input(
        self, method: Callable[..., Any], time_step: TimeStep, state: Any, *args: Any
    ) -> tuple[Any, Any]:
        observation = _replace_nonfinite(time_step.observation, self._mean_observation)
        result, next_state = method(time_step._replace(observation=observation), state, *args)
        # A finite observation can still be large enough to overflow in a user's network.
        return result, _replace_nonfinite(next_state, tf.nest.flatten(state))

    def _in_bounds(self, action: Any) -> Any:
        zeros = _nearest_in_bounds([0] * len(tf.nest.flatten(self.action_spec)), self.action_spec)
        return tf.nest.map_structure(_clip, _replace_nonfinite(action, zeros), self.action_spec)


class _HeadAdapter:
    """Reads one of tfgail's policies through its head, since ONNX lacks distributions' ops."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._head = policy, policy.actor.head
        self.mean_observation = policy.actor.preprocessor.mean_observation
        self.is_stochastic = self._head.is_stochastic
        example = self._head.probabilities(self._head.read(tf.zeros([1, self._head.size]), ()))
        self.has_probabilities = tuple(each is not None for each in example)

    def mode(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        return self._policy.greedy_step(time_step, state)[:2]

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        output, state = self._policy.head_input(time_step, state)
        return self._head.probabilities(output), state

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        output, state = self._policy.head_input(time_step, state)
        # DQN's `probabilities` are the softmax of its values, and not its epsilon-greedy ones.
        kind = CategoricalHead if isinstance(self._head, QHead) else type(self._head)
        return self._head.codec.unflatten(kind.sample(self._head, output, seed)), state


class _PlannerAdapter(_HeadAdapter):
    """Reads a policy that may play its actions from a queue."""

    def mode(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        return self._policy.planner.step(time_step.observation, time_step.step_type, state)

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        output = self._policy.planner.head_input(time_step.observation, time_step.step_type, state)
        return self._head.probabilities(output), self.mode(time_step, state)[1]

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        return self._policy.planner.step(time_step.observation, time_step.step_type, state, seed)

    def plan(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        return self._policy.planner.predict_chunk(time_step.observation, time_step.step_type, state)


class _DistributionAdapter:
    """Reads any other `TFPolicy` through its `distribution`, or its `action` if it has none."""

    def __init__(self, policy: TFPolicy) -> None:
        while isinstance(policy, GreedyPolicy | EpsilonGreedyPolicy):
            policy = policy.wrapped_policy
        self._policy = policy
        distributions: list[Any] = []

        def trace() -> None:
            inputs = zeros_of(policy.time_step_spec, 1), policy.get_initial_state(1)
            distributions[:] = tf.nest.flatten(self._distribution(*inputs)[0])

        tf.function(trace, autograph=False).get_concrete_function()
        self.is_stochastic = not all(isinstance(x, tfd.Deterministic) for x in distributions)
        self.has_probabilities = tuple(_discrete(x) is not None for x in distributions)

    def mean_observation(self) -> Any:
        """Returns zeros, since such a policy's statistics are unknown."""
        return zeros_of(self._policy.time_step_spec.observation)

    def mode(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        distributions, state = self._distribution(time_step, state)
        return tf.nest.map_structure(_mode, distributions), state

    def probabilities(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        distributions, state = self._distribution(time_step, state)
        pairs = zip(*map(tf.nest.flatten, (distributions, self._policy.action_spec)), strict=True)
        return [_probabilities(_discrete(each), spec) for each, spec in pairs], state

    def sample(self, time_step: TimeStep, state: Any, seed: tf.Tensor) -> tuple[Any, Any]:
        distributions, state = self._distribution(time_step, state)
        flat = tf.nest.flatten(distributions)
        seeds = tf.unstack(tf.random.split(seed, len(flat)))
        actions = [each.sample(seed=seed) for each, seed in zip(flat, seeds, strict=True)]
        return tf.nest.pack_sequence_as(distributions, actions), state

    def _distribution(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        if isinstance(self._policy, SequencePolicy):
            step = self._policy.greedy_step(time_step, state)
        else:
            try:
                return self._policy.distribution(time_step, state)[:2]
            except NotImplementedError:
                step = self._policy.action(time_step, state)
        return tf.nest.map_structure(tfd.Deterministic, step.action), step.state


def _mode(distribution: Any) -> tf.Tensor:
    return distribution.loc if isinstance(distribution, tfd.Deterministic) else distribution.mode()


def _discrete(distribution: Any) -> Any:
    """Returns the categorical or Bernoulli distribution of each element, or None."""
    while isinstance(distribution, tfd.Independent):
        distribution = distribution.distribution
    return distribution if isinstance(distribution, tfd.Categorical | tfd.Bernoulli) else None


def _probabilities(distribution: Any, spec: Any) -> tf.Tensor | None:
    if distribution is None:
        return None
    logits = distribution.logits_parameter()
    if isinstance(distribution, tfd.Bernoulli):
        logits = tf.stack([tf.zeros_like(logits), logits], -1)
    return tf.reshape(tf.nn.softmax(logits), [-1, *spec.shape, logits.shape[-1]])


def _nearest_in_bounds(nest: Any, spec: Any) -> tuple[Any, ...]:
    """Returns the flattened floats of `nest` clipped to their bounds, and None for the rest."""
    return tuple(
        np.clip(x, *specs.bounds(leaf)).astype(np.float32) if leaf.dtype.is_floating else None
        for x, leaf in zip(tf.nest.flatten(nest), tf.nest.flatten(spec), strict=True)
    )


def _replace_nonfinite(nest: Any, replacements: Any) -> Any:
    """Replaces each NaN and infinity by the same element of the flat list `replacements`."""

    def replace(x: tf.Tensor, replacement: Any) -> tf.Tensor:
        if not x.dtype.is_floating:
            return x
        # TFLite has no `is_finite` and no float64 arithmetic. tf2onnx turns `where` into products,
        # which would keep a NaN, unless the condition compares a tensor with itself.
        single = tf.cast(x, tf.float32)
        difference = single - single
        is_nonfinite = tf.not_equal(difference, difference)
        return tf.cast(tf.where(is_nonfinite, tf.cast(replacement, tf.float32), single), x.dtype)

    pairs = zip(tf.nest.flatten(nest), replacements, strict=True)
    return tf.nest.pack_sequence_as(nest, [replace(tf.convert_to_tensor(x), y) for x, y in pairs])


def _clip(action: tf.Tensor, spec: Any) -> tf.Tensor:
    if not isinstance(spec, BoundedTensorSpec):
        return action
    if spec.dtype.is_floating:
        return tf.minimum(tf.maximum(action, spec.minimum), spec.maximum)
    # TFLite would turn a clip from 0 to 6 into an operation that it has only for floats.
    action = tf.where(action < spec.minimum, spec.minimum, action)
    return tf.where(action > spec.maximum, spec.maximum, action)
