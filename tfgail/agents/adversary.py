"""The discriminator's side of GAIL: its update, and the reward that it gives."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.descent import Descent, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.transitions import Transitions
from tfgail.networks.discriminator import Discriminator
from tfgail.ops import adversarial
from tfgail.ops.moments import weighted_mean

# How much of the termination rate and the absorbing logit is kept from one update to the next.
_MEMORY = 0.7
# The penalty costs three times the cross-entropy for each sample, and is smooth: a few will do.
_MOST_MIXTURES = 256


class Verdict(NamedTuple):
    """`loss` includes the weighted gradient penalty; the accuracies are shares told correctly."""

    loss: tf.Tensor
    expert_accuracy: tf.Tensor
    policy_accuracy: tf.Tensor


class Adversary(tf.Module):
    """Sees `Transitions` only, so no environment reward can reach it. `GAILAgent` has the terms."""

    def __init__(
        self,
        discriminator: Discriminator,
        expert: ExpertSteps,
        descent: Descent,
        *,
        reward_of: Callable[[tf.Tensor], tf.Tensor],
        absorbing_states: bool,
        batch_size: int,
        updates: int | None,
        gradient_penalty: float,
    ) -> None:
        super().__init__()
        self.discriminator = discriminator
        self._expert = expert
        self._descent = descent
        self._reward_of = reward_of
        self._absorbing_states = absorbing_states
        self._batch_size = batch_size
        self._updates = updates
        self._gradient_penalty = gradient_penalty
        self._random = common.RandomStream()
        self._absorbing_logit = tf.Variable(0.0, trainable=False, name="absorbing_logit")
        # The policy's recent terminations and steps.
        self._recent = tf.Variable([0.0, 0.0], trainable=False, name="recent")
        self.rewards = compiled(self._rewards)
        self._compiled_update = compiled(self._update)
        discriminator.encoder.update(expert.all.observation)

    def update(self, steps: Transitions, weights: tf.Tensor) -> Verdict:
        """Trains on the policy's `steps`; `weights` have their leading shape."""
        count = tf.size(weights)
        width = tf.minimum(count, self._batch_size)
        shape = [self._updates or tf.maximum(2 * count // self._batch_size, 1), width]
        return self._compiled_update(
            steps,
            tf.reshape(weights, [-1]),
            self._random.indices(shape, count),
            self._random.indices(shape, self._expert.count),
            self._random.uniform([shape[0], _MOST_MIXTURES]),
        )

    def verdict(self, steps: Transitions, weights: tf.Tensor) -> Verdict:
        """Judges `steps` against as many of the expert's, evenly spaced, and changes nothing."""
        weights = tf.reshape(weights, [-1])
        count = tf.size(weights)
        spaced = tf.cast(tf.linspace(0.0, self._expert.count - 1.0, count), tf.int32)
        expert = self.discriminator.features(self._expert.take(spaced))
        policy = self.discriminator.features(steps)
        return self._judge(expert, policy, weights, tf.fill([_MOST_MIXTURES], 0.5))

    def _rewards(self, steps: Transitions) -> tf.Tensor:
        """Each step's reward, less the absorbing state's.

        A generator values what follows a termination at zero. Measuring every reward from the
        absorbing state's makes that true, and lowers all values by one constant, so the best policy
        is the same as if episodes went on in that state for ever.
        """
        logits = self.discriminator.expert_logit(self.discriminator.features(steps))
        rewards = tf.reshape(self._reward_of(logits), tf.shape(steps.terminated))
        return (
            rewards - self._reward_of(self._absorbing_logit) if self._absorbing_states else rewards
        )

    def _update(
        self,
        steps: Transitions,
        weights: tf.Tensor,
        batches: tf.Tensor,
        expert_batches: tf.Tensor,
        mixtures: tf.Tensor,
    ) -> Verdict:
        features = self.discriminator.features(steps)

        def objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            expert = self.discriminator.features(self._expert.take(expert_batches[index]))
            policy, weight = tf.gather(features, batches[index]), tf.gather(weights, batches[index])
            verdict = self._judge(expert, policy, weight, mixtures[index])
            return verdict.loss, tf.stack(verdict)

        means = self._descent.run(objective, tf.shape(batches)[0], figure_count=3)
        if self._absorbing_states:
            expert = self.discriminator.features(self._expert.take(expert_batches[0]))
            self._update_absorbing_logit(expert, features, steps.terminated, weights)
        return Verdict(*tf.unstack(means))

    def _judge(
        self, expert: tf.Tensor, policy: tf.Tensor, weights: tf.Tensor, mixture: tf.Tensor
    ) -> Verdict:
        logit = self.discriminator.expert_logit
        on_expert, on_policy = logit(expert), logit(policy)
        loss = adversarial.discriminator_loss(on_expert, on_policy, weights)
        if self._gradient_penalty:
            few = slice(tf.minimum(tf.size(weights), _MOST_MIXTURES))
            penalties = adversarial.gradient_penalty(logit, expert[few], policy[few], mixture[few])
            loss += self._gradient_penalty * weighted_mean(penalties, weights[few])
        return Verdict(
            loss,
            tf.reduce_mean(tf.cast(on_expert > 0, tf.float32)),
            weighted_mean(tf.cast(on_policy <= 0, tf.float32), weights),
        )

    def _update_absorbing_logit(
        self, expert: tf.Tensor, policy: tf.Tensor, terminated: tf.Tensor, weights: tf.Tensor
    ) -> None:
        terminations = tf.reduce_sum(weights * tf.cast(tf.reshape(terminated, [-1]), tf.float32))
        self._recent.assign(_MEMORY * self._recent + [terminations, tf.reduce_sum(weights)])
        on_expert = self.discriminator.expert_logit(expert)
        on_policy = tf.where(weights > 0, self.discriminator.expert_logit(policy), on_expert[0])
        logits = tf.concat([on_expert, on_policy], 0)
        target = adversarial.absorbing_logit(
            tf.constant(self._expert.termination_rate),
            tf.math.divide_no_nan(self._recent[0], self._recent[1]),
            tf.reduce_min(logits),
            tf.reduce_max(logits),
        )
        self._absorbing_logit.assign(_MEMORY * self._absorbing_logit + (1 - _MEMORY) * target)
