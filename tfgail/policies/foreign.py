"""Reads the mode, the probabilities and samples of a policy that has no `Actor`."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies.epsilon_greedy_policy import EpsilonGreedyPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.networks.preprocessor import zeros_of
from tfgail.policies.sequence_policy import SequencePolicy

tfd = tfp.distributions


class ForeignPredictor:
    """Offers what a `Planner` does, from a `TFPolicy`'s `distribution`, or else its `action`."""

    actor = queue = None

    def __init__(self, policy: TFPolicy) -> None:
        self.state_spec, self.initial_state = policy.policy_state_spec, policy.get_initial_state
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
