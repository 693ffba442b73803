"""The expert's steps as tensors that compiled code can draw from."""

from typing import Any

import tensorflow as tf

from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.transitions import Transitions
from tfgail.data.endings import intended_terminations
from tfgail.data.fit import fit


class ExpertSteps:
    """Fitted to the specs and stripped of rewards. Not a module, so checkpoints leave it out."""

    def __init__(self, demonstrations: Demonstrations, observation_spec: Any, action_spec: Any):
        demonstrations = fit(demonstrations, observation_spec, action_spec)
        steps = transitions_of(demonstrations)
        self.count = len(steps.terminated)
        self.termination_rate = float(intended_terminations(demonstrations).sum() / self.count)
        self.all: Transitions = tf.nest.map_structure(tf.constant, steps)

    def take(self, indices: tf.Tensor) -> Transitions:
        return tf.nest.map_structure(lambda column: tf.gather(column, indices), self.all)
