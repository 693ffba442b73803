"""The work before a run's first update, such as cloning, and what an interrupt leaves of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.cloning import Cloning
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.components import Start


def own_start(agent: TFAgent, minutes: float | None) -> Start:
    """Returns the start that calls `initialize`, which includes any BC start."""

    def run(checkpoints: Checkpoints) -> None:
        optimizers = [cloning.pretraining_optimizer for cloning in _clonings(agent)]
        if optimizers := [x for x in optimizers if x is not None]:
            # An optimiser's slots are stored only together with the variables that they belong to.
            checkpoints.include_in_start(tf.train.Checkpoint(agent=agent, optimizers=optimizers))
        agent.initialize()

    return Start(run, learns=True)


def _clonings(part: Any) -> Iterator[Cloning]:
    if isinstance(part, Cloning):
        yield part
    elif isinstance(part, TFAgent) and hasattr(part, "stored_parts"):
        yield from _clonings(part.stored_parts())
    elif isinstance(part, Mapping | Sequence) and not isinstance(part, str):
        for child in part.values() if isinstance(part, Mapping) else part:
            yield from _clonings(child)
