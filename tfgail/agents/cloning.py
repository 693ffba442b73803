"""Behavioural cloning in the service of a reinforcement learner: as its start, and in its loss."""

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.transitions import Transitions
from tfgail.networks.actor import Actor

BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
# Python regains control, and so notices Ctrl-C, after this many steps.
_STEPS_PER_CALL = 500


def cloning_loss(actor: Actor, steps: Transitions, *, training: bool = False) -> tf.Tensor:
    output = actor(steps.observation, training=training)
    return tf.reduce_mean(actor.head.cloning_loss(output, steps.action))


class CloningStart(tf.Module):
    """Fits an actor to the expert, once: not again when called again or after a restore."""

    def __init__(self, actor: Actor, steps: int) -> None:
        super().__init__()
        self._actor = actor
        self._steps = steps
        self._taken = tf.Variable(0, trainable=False, name="cloning_steps")
        schedule = tf.keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, max(steps, 1))
        self._descent = Descent(adam(schedule), actor.body.trainable_variables, None)

    @property
    def is_due(self) -> tf.Tensor:
        return self._taken < self._steps

    def run(self, expert: ExpertSteps, random: common.RandomStream) -> None:
        @compiled
        def fit(batches: tf.Tensor) -> None:
            def objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                return cloning_loss(
                    self._actor, expert.take(batches[index]), training=True
                ), tf.zeros(0)

            steps = tf.minimum(self._steps - self._taken, _STEPS_PER_CALL)
            self._descent.run(objective, steps, figure_count=0)
            self._taken.assign_add(steps)

        for _ in range(0, self._steps, _STEPS_PER_CALL):
            fit(random.indices([_STEPS_PER_CALL, BATCH_SIZE], expert.count))
