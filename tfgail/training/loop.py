"""The one training loop. It knows no algorithm."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.clock import Clock
from tfgail.core.errors import UserError
from tfgail.feeds.feed import Batch
from tfgail.training.state import RunState

Hook = Callable[[LossInfo], None]


def run_loop(
    agent: TFAgent,
    batches: Iterator[Batch],
    hooks: Sequence[Hook],
    state: RunState,
    steps: int,
    clock: Clock,
) -> None:
    """Trains until `state` has `steps` steps or stops early. A rollout is always used whole."""
    train = tf.function(agent.train, autograph=False)

    @tf.function(autograph=False)
    def train_in_turn(stack: Trajectory, count: tf.Tensor) -> LossInfo:
        def body(index: tf.Tensor, _: LossInfo) -> tuple[tf.Tensor, LossInfo]:
            return index + 1, train(tf.nest.map_structure(lambda column: column[index], stack))

        return tf.while_loop(lambda index, _: index < count, body, body(tf.constant(0), None))[1]

    while state.steps < steps and not state.stopped_early:
        batch = next(batches)
        taken = min(batch.steps, steps - state.steps) if batch.stacked else batch.steps
        with clock.measure("update"):
            if batch.stacked:
                loss_info = train_in_turn(batch.experience, tf.constant(taken))
            else:
                loss_info = train(batch.experience)
        state.steps += taken
        if not np.isfinite(loss_info.loss).all():
            raise UserError(
                f"The loss became NaN or infinite at step {state.steps:,}. Check that the "
                "environment's observations are finite, or lower the learning rate."
            )
        for hook in hooks:
            hook(loss_info)
