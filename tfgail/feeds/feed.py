"""What the training loop asks of a source of experience."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from tf_agents.agents.tf_agent import TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.clock import Clock
from tfgail.core.demonstrations import Demonstrations
from tfgail.envs.environment import Environment


class Batch(NamedTuple):
    """Experience, and how many of the run's steps it stands for.

    If `stacked`, its first axis holds the experience for `steps` updates, one after another. A call
    into TensorFlow costs several times more than a small gradient step, so they share one call.
    """

    experience: Trajectory
    steps: int
    stacked: bool = False


@dataclasses.dataclass(frozen=True)
class Sources:
    """What a feed may draw on. `make_environment` takes a batch size and a seed."""

    agent: TFAgent
    make_environment: Callable[[int, int], Environment]
    demonstrations: Demonstrations | None
    hide_rewards: bool
    seed: int
    clock: Clock


class Feed(Protocol):
    """`online` feeds count environment steps; the others count gradient steps."""

    online: bool

    def open(self, sources: Sources) -> AbstractContextManager[Iterator[Batch]]:
        """Returns a block within which batches never run out."""
