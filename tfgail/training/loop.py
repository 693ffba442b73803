"""The one training loop. It knows no algorithm."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent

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
    """Trains until `state` has `steps` steps or stops early; the last batch is used whole."""
    train = tf.function(agent.train, autograph=False)
    while state.steps < steps and not state.stopped_early:
        batch = next(batches)
        with clock.measure("update"):
            loss_info = train(batch.experience)
        state.steps += batch.steps
        if not np.isfinite(loss_info.loss).all():
            raise UserError(
                f"The loss became NaN or infinite at step {state.steps:,}. Check that the "
                "environment's observations are finite, or lower the learning rate."
            )
        for hook in hooks:
            hook(loss_info)
