"""The expert's steps as tensors that compiled code can draw from."""

from typing import Any

import tensorflow as tf

from tfgail.agents import common
from tfgail.core.demonstrations import Demonstrations, transitions_of
from tfgail.core.episode import duration
from tfgail.core.errors import UserError
from tfgail.core.transitions import Transitions
from tfgail.data.conform import conform_to_specs
from tfgail.data.terminations import without_accidental_terminations


class ExpertSteps:
    """Fitted to the specs and stripped of rewards. Not a module, so checkpoints leave it out.

    Without an `action_spec` the actions are not read. With `paired`, each step has its next
    observation, and a step whose next one was not recorded is left out.
    """

    def __init__(
        self,
        demonstrations: Demonstrations,
        observation_spec: Any,
        action_spec: Any,
        *,
        paired: bool = False,
    ) -> None:
        demonstrations = conform_to_specs(demonstrations, observation_spec, action_spec)
        steps = transitions_of(demonstrations, paired=paired)
        self.count = len(steps.terminated)
        if not self.count:
            raise UserError(
                "No step of the demonstrations has a next observation; record those too."
            )
        terminations = sum(
            e.terminated for e in without_accidental_terminations(demonstrations).episodes
        )
        self.termination_rate = terminations / sum(map(duration, demonstrations.episodes))
        self.all: Transitions = tf.nest.map_structure(tf.constant, steps)

    def take(self, indices: tf.Tensor) -> Transitions:
        return common.take(self.all, indices)
