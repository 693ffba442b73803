"""What the training loop asks of a source of experience."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.demonstrations import Demonstrations
from tfgail.envs.environment import Environment
from tfgail.feeds.server import Channel
from tfgail.policies.expert import Expert
from tfgail.runtime.clock import Clock

# Returns a round's rollouts, [B, T]. It is told whether the actions should be random.
Collect = Callable[[bool], Trajectory]


class Batch(NamedTuple):
    """Experience for the agent.

    Attributes:
        experience: For one update, or with `updates`, for several along its first axis. A call
            into TensorFlow costs more than a small gradient step, so they share one.
        env_steps: How many were taken to get it.
        updates: The length of that first axis, or None if there is none.
        weights: For `train`, stacked like the experience.
        feedback: Is given the updates' `LossInfo`s, stacked.
    """

    experience: Trajectory
    env_steps: int
    updates: int | None = None
    weights: Any = None
    feedback: Callable[[LossInfo], None] | None = None


@dataclasses.dataclass(frozen=True)
class Sources:
    """What a feed may draw on.

    Attributes:
        make_environment: Takes a batch size and a seed.
        horizon: The most steps that an episode is expected to have.
        steps: How far the run has come already.
        scratch: Where temporary folders go.
        restored: The checkpoint that the run resumes from.
        savers: A feed adds a function here to have it write into each checkpoint's folder.
        collect: Stands in for environments in this process.
        replay: Stands in for a replay in this process.
        shard: This worker's index, and the count of workers that share each batch.
        replicas: The count of equal parts that a batch is cut into, over all workers.
    """

    agent: TFAgent
    make_environment: Callable[[int, int], Environment]
    demonstrations: Demonstrations | None
    hide_rewards: bool
    seed: int
    clock: Clock
    expert: Expert | None = None
    horizon: int = 1000
    steps: int = 0
    scratch: Path | None = None
    restored: Path | None = None
    savers: list[Callable[[Path], None]] = dataclasses.field(default_factory=list)
    collect: Collect | None = None
    replay: Channel | None = None
    shard: tuple[int, int] = (0, 1)
    replicas: int = 1


def as_fed(experience: Trajectory, sources: Sources) -> Trajectory:
    """An imitator's experience has blank rewards."""
    if not sources.hide_rewards:
        return experience
    return experience._replace(reward=np.zeros_like(experience.reward))


class Feed(Protocol):
    """`online` feeds count environment steps; the others count gradient steps."""

    online: bool

    def usual_steps(self, task_size: int) -> int:
        """The run's default length, from the count of numbers in an observation and an action."""

    def open(self, sources: Sources) -> AbstractContextManager[Iterator[Batch]]:
        """Returns a block within which batches never run out."""
