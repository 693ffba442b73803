"""Guesses the actions that a demonstration lacks, from the policy's own (Torabi et al. 2018)."""

from typing import Any

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.transitions import Transitions
from tfgail.networks.encoder import CLIP, Encoder
from tfgail.networks.heads import head_for
from tfgail.networks.mlp import MLP
from tfgail.networks.normalizer import Normalizer
from tfgail.ops.moments import weighted_mean

_LAYERS = (128, 128)
_LEARNING_RATE = 2e-3
_BATCH_SIZE = 256
_STD = 0.2
_UPDATES, _FIRST_UPDATES = 64, 256


class InverseDynamics(tf.Module):
    """Learns which action leads from one observation to the next, and labels the expert's steps.

    `expert` must be paired. Its actions become the guesses, which follow every `update`.
    """

    def __init__(self, encoder: Encoder, action_spec: Any, expert: ExpertSteps) -> None:
        super().__init__()
        self._encoder = encoder
        self._expert = expert
        self._head = head_for(action_spec, _STD, learn_std=False)
        # A step changes little, so the change is standardised by itself.
        self._change = Normalizer([encoder.size])
        before, after = encoder(expert.all.observation), encoder(expert.all.next_observation)
        self._change.update(after - before, tf.ones(expert.count))
        inputs, outputs = 2 * encoder.size, self._head.size
        self._body = MLP(inputs, _LAYERS, outputs, output_gain=0.01, activation="relu")
        self._descent = Descent(adam(_LEARNING_RATE), self._body.trainable_variables, None)
        self._random = common.RandomStream()
        self._guesses = tf.Variable(self._guess(), trainable=False, name="guessed_actions")
        expert.all = expert.all._replace(action=self._guesses)
        self._compiled_update = compiled(self._update)

    def update(self, steps: Transitions, weights: tf.Tensor, *, is_early: Any) -> None:
        """Trains on the policy's paired `steps`, and for longer while it `is_early`."""
        weights = tf.reshape(weights, [-1])
        batches = self._random.indices([_FIRST_UPDATES, _BATCH_SIZE], tf.size(weights))
        self._compiled_update(steps, weights, batches, tf.where(is_early, _FIRST_UPDATES, _UPDATES))

    def _update(
        self, steps: Transitions, weights: tf.Tensor, batches: tf.Tensor, updates: tf.Tensor
    ) -> None:
        samples = self._inputs(steps), self._head.as_taken(steps.action), weights

        def objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            inputs, action, weight = common.take(samples, batches[index])
            losses = self._head.cloning_loss(self._body(inputs), action)
            return weighted_mean(losses, weight), tf.zeros(0)

        self._descent.run(objective, updates, figure_count=0)
        self._guesses.assign(self._guess())

    def _guess(self) -> tf.Tensor:
        return self._head.mode(self._body(self._inputs(self._expert.all)))

    def _inputs(self, steps: Transitions) -> tf.Tensor:
        before, after = self._encoder(steps.observation), self._encoder(steps.next_observation)
        change = tf.clip_by_value(self._change.normalize(after - before), -CLIP, CLIP)
        return tf.concat([before, change], -1)
