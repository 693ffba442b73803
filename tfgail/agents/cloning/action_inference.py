"""Infers the actions that a demonstration lacks, from the policy's own (Torabi et al. 2018)."""

from typing import Any

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.cloning.learner import CloningLearner, LearnerConfig, Losses
from tfgail.agents.random_stream import RandomStream
from tfgail.core.transitions import Transitions
from tfgail.networks.fixed_features import FixedFeatures
from tfgail.networks.mlp import MLP
from tfgail.networks.normalizer import Normalizer
from tfgail.networks.preprocessor import CLIP, Preprocessor
from tfgail.networks.registry import HEADS
from tfgail.ops.moments import weighted_mean
from tfgail.storage.names import Module

_LAYERS = (128, 128)
_LEARNING_RATE = 2e-3
_BATCH_SIZE = 256
_STD = 0.2


class InverseDynamics(Module):
    """Learns which action leads from one observation to the next.

    Args:
        preprocessor: The policy's preprocessor, whose statistics must be fixed.
        action_spec: The tensor spec of the action.
        expert: The expert's paired steps, which give the scale of a change between observations.
    """

    def __init__(self, preprocessor: Preprocessor, action_spec: Any, expert: Transitions) -> None:
        super().__init__()
        self._preprocessor = preprocessor
        self._features = FixedFeatures(preprocessor, expert.observation)
        self._head = HEADS["normal"](action_spec, initial_std=_STD, learn_std=False)
        # One step changes little, so the change is standardised by itself.
        self._change = Normalizer([self._features.size])
        encode = self._features.in_blocks
        change = encode(expert.next_observation) - encode(expert.observation)
        self._change.update(change, tf.ones(len(change)))
        inputs, outputs = 2 * self._features.size, self._head.size
        self._mlp = MLP(inputs, _LAYERS, outputs, output_gain=0.01, activation="relu")
        config = LearnerConfig(schedule=_LEARNING_RATE)
        self._learner = CloningLearner(self._loss, self._mlp.trainable_variables, config)
        self._random = RandomStream()
        self._compiled_fit = tf.function(self._fit, jit_compile=True, autograph=False)

    def stored_parts(self) -> dict[str, Any]:
        return {
            "features": self._features,
            "change": self._change,
            "mlp": self._mlp,
            "head": self._head,
            "optimizer": self._learner.optimizer,
            "random": self._random,
        }

    def __call__(self, steps: Transitions) -> tf.Tensor:
        """Returns the likeliest flat action of each paired step."""
        mask = self._preprocessor(steps.observation).mask
        return self._head.mode(self._head.read(self._mlp(self._inputs(steps)), mask))

    def update(self, steps: Transitions, weights: tf.Tensor, updates: Any, most: int) -> None:
        """Takes `updates` gradient steps, of at most `most`, on the policy's paired `steps`."""
        examples = self._inputs(steps), self._head.codec.flatten(steps.action)
        samples = examples, tf.reshape(weights, [-1])
        self._compiled_fit(
            samples, self._random.indices([most, _BATCH_SIZE], tf.size(weights)), updates
        )

    def _fit(self, samples: Any, batches: tf.Tensor, updates: tf.Tensor) -> None:
        self._learner.run(lambda index: common.gather(samples, batches[index]), updates)

    def _loss(self, examples: Any, weights: tf.Tensor, training: bool) -> Losses:
        inputs, action = examples
        return Losses(weighted_mean(self._head.cloning_loss(self._mlp(inputs), action), weights))

    def _inputs(self, steps: Transitions) -> tf.Tensor:
        before, after = self._features(steps.observation), self._features(steps.next_observation)
        change = tf.clip_by_value(self._change.normalize(after - before), -CLIP, CLIP)
        return tf.concat([before, change], -1)
