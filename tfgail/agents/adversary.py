"""The discriminator's side of GAIL: its update, and the reward that it gives."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.errors import check_integers, check_limits, check_numbers, chosen
from tfgail.core.transitions import Transitions
from tfgail.networks.discriminator import Discriminator, Features
from tfgail.ops import adversarial
from tfgail.ops.moments import weighted_mean

# How much of the termination rate and the absorbing logit is kept from one update to the next.
_MEMORY = 0.7
# The penalty costs three times the cross-entropy for each sample, and is smooth: a few will do.
_MOST_MIXTURES = 256


@dataclasses.dataclass
class Rules:
    """How the adversary learns and rewards; `GAILAgent` describes each setting."""

    reward: str
    absorbing_states: bool
    observation_statistics: str
    discriminator_learning_rate: float
    discriminator_batch_size: int
    discriminator_updates: int | None
    discriminator_epochs: int | None
    gradient_penalty: float
    gradient_clipping: float | None

    def __post_init__(self) -> None:
        self.reward = chosen("reward", self.reward, adversarial.REWARDS)
        self.observation_statistics = chosen(
            "observation_statistics", self.observation_statistics, ("demonstrations", "policy")
        )
        check_numbers(
            0,
            discriminator_learning_rate=self.discriminator_learning_rate,
            gradient_penalty=self.gradient_penalty,
        )
        check_integers(1, discriminator_batch_size=self.discriminator_batch_size)
        for name in ("discriminator_updates", "discriminator_epochs"):
            if getattr(self, name) is not None:
                check_integers(1, **{name: getattr(self, name)})
        check_limits(gradient_clipping=self.gradient_clipping)


class Verdict(NamedTuple):
    """`loss` includes the weighted gradient penalty; the accuracies are shares told correctly."""

    loss: tf.Tensor
    expert_accuracy: tf.Tensor
    policy_accuracy: tf.Tensor


class Adversary(tf.Module):
    """Sees `Transitions` only, so no environment reward can reach it."""

    def __init__(
        self, discriminator: Discriminator, expert: ExpertSteps, optimizer: Any, rules: Rules
    ) -> None:
        super().__init__()
        self.discriminator = discriminator
        self._expert = expert
        self._rules = rules
        self._descent = Descent(
            optimizer or adam(rules.discriminator_learning_rate),
            discriminator.trainable_variables,
            rules.gradient_clipping,
        )
        self._random = common.RandomStream()
        self._absorbing_logit = tf.Variable(0.0, trainable=False, name="absorbing_logit")
        # The policy's recent terminations and steps.
        self._recent = tf.Variable([0.0, 0.0], trainable=False, name="recent")
        self.rewards = compiled(self._rewards)
        self._compiled_update = compiled(self._update)
        if rules.observation_statistics == "demonstrations":
            discriminator.encoder.update(expert.all.observation)

    def update(self, steps: Transitions, weights: tf.Tensor) -> Verdict:
        """Trains on the policy's `steps`; `weights` have their leading shape."""
        rules, count = self._rules, tf.size(weights)
        size = rules.discriminator_batch_size
        if rules.discriminator_epochs:
            batches = self._random.minibatches(count, size, rules.discriminator_epochs)
        else:
            updates = rules.discriminator_updates or tf.maximum(2 * count // size, 1)
            batches = self._random.indices([updates, tf.minimum(count, size)], count)
        return self._compiled_update(
            steps,
            tf.reshape(weights, [-1]),
            batches,
            self._random.indices(tf.shape(batches), self._expert.count),
            self._random.uniform([tf.shape(batches)[0], _MOST_MIXTURES]),
        )

    def verdict(self, steps: Transitions, weights: tf.Tensor) -> Verdict:
        """Judges `steps` against as many of the expert's, evenly spaced, and changes nothing."""
        weights = tf.reshape(weights, [-1])
        spaced = tf.cast(tf.linspace(0.0, self._expert.count - 1.0, tf.size(weights)), tf.int32)
        expert = self.discriminator.features(self._expert.take(spaced))
        policy = self.discriminator.features(steps)
        return self._judge(expert, policy, weights, tf.fill([_MOST_MIXTURES], 0.5), training=False)

    def _rewards(self, steps: Transitions) -> tf.Tensor:
        """Each step's reward, less the absorbing state's.

        A generator values what follows a termination at zero. Measuring every reward from the
        absorbing state's makes that true, and lowers all values by one constant, so the best policy
        is the same as if episodes went on in that state for ever.
        """
        reward_of = adversarial.REWARDS[self._rules.reward]
        logits = self.discriminator.expert_logit(self.discriminator.features(steps))
        rewards = tf.reshape(reward_of(logits), tf.shape(steps.terminated))
        return (
            rewards - reward_of(self._absorbing_logit) if self._rules.absorbing_states else rewards
        )

    def _update(
        self,
        steps: Transitions,
        weights: tf.Tensor,
        batches: tf.Tensor,
        expert_batches: tf.Tensor,
        mixtures: tf.Tensor,
    ) -> Verdict:
        if self._rules.observation_statistics == "policy":
            self.discriminator.encoder.update(steps.observation, weights)
        features = self.discriminator.features(steps)

        def objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self.discriminator.before_step()
            expert = self.discriminator.features(self._expert.take(expert_batches[index]))
            policy, weight = common.take((features, weights), batches[index])
            verdict = self._judge(expert, policy, weight, mixtures[index], training=True)
            return verdict.loss, tf.stack(verdict)

        means = self._descent.run(objective, tf.shape(batches)[0], figure_count=3)
        if self._rules.absorbing_states:
            expert = self.discriminator.features(self._expert.take(expert_batches[0]))
            self._update_absorbing_logit(expert, features, steps.terminated, weights)
        return Verdict(*tf.unstack(means))

    def _judge(
        self,
        expert: Features,
        policy: Features,
        weights: tf.Tensor,
        mixture: tf.Tensor,
        *,
        training: bool,
    ) -> Verdict:
        logit = self.discriminator.expert_logit
        on_expert, on_policy = (logit(side, training=training) for side in (expert, policy))
        loss = adversarial.discriminator_loss(on_expert, on_policy, weights)
        if self._rules.gradient_penalty:
            count = tf.minimum(tf.size(weights), _MOST_MIXTURES)
            few = tf.nest.map_structure(lambda x: x[:count], (expert, policy, weights, mixture))
            penalties = adversarial.gradient_penalty(
                lambda smooth: logit(few[1]._replace(smooth=smooth)),
                few[0].smooth,
                few[1].smooth,
                few[3],
            )
            loss += self._rules.gradient_penalty * weighted_mean(penalties, few[2])
        return Verdict(
            loss,
            tf.reduce_mean(tf.cast(on_expert > 0, tf.float32)),
            weighted_mean(tf.cast(on_policy <= 0, tf.float32), weights),
        )

    def _update_absorbing_logit(
        self, expert: Features, policy: Features, terminated: tf.Tensor, weights: tf.Tensor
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
