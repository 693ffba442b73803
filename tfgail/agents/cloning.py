"""Behavioural cloning in the service of a reinforcement learner: as its start, and in its loss."""

import functools

import tensorflow as tf

from tfgail.agents import common
from tfgail.agents.descent import Descent, adam, compiled
from tfgail.agents.expert import ExpertSteps
from tfgail.core.transitions import Transitions
from tfgail.networks.actor import Actor
from tfgail.networks.heads import GaussianHead

BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
# Python regains control, and so notices Ctrl-C, after this many steps.
_STEPS_PER_CALL = 500
# A normal prior on a Gaussian policy's weights, which smooths it between a few demonstrated steps.
_PRIOR_VARIANCE = 0.25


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

    def waive(self) -> None:
        self._taken.assign(self._steps)

    def run(self, expert: ExpertSteps, random: common.RandomStream, instalments: int = 1) -> None:
        """Takes the steps, or one of that many shares of them."""
        fit, wanted = compiled(functools.partial(self._fit, expert)), -(-self._steps // instalments)
        for done in range(0, wanted, _STEPS_PER_CALL):
            batches = random.indices([_STEPS_PER_CALL, BATCH_SIZE], expert.count)
            fit(batches, tf.constant(min(wanted - done, _STEPS_PER_CALL)))

    def _fit(self, expert: ExpertSteps, batches: tf.Tensor, most: tf.Tensor) -> None:
        def objective(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            loss = cloning_loss(self._actor, expert.take(batches[index]), training=True)
            return loss + self._prior_loss() / expert.count, tf.zeros(0)

        steps = tf.minimum(self._steps - self._taken, most)
        self._descent.run(objective, steps, figure_count=0)
        self._taken.assign_add(steps)

    def _prior_loss(self) -> tf.Tensor:
        if not isinstance(self._actor.head, GaussianHead):
            return tf.constant(0.0)
        return tf.nn.l2_loss(self._actor.body.parameters) / _PRIOR_VARIANCE
