"""Builds a run's parts from its settings."""

import dataclasses
import enum
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError
from tfgail.data.split import split
from tfgail.feeds.feed import Feed
from tfgail.training.job import Job
from tfgail.training.judges import EpisodeJudge, HeldOutJudge, Judge
from tfgail.training.task import Task, load_task

_OFFLINE_STEPS = 20_000


class Use(enum.IntEnum):
    """What a seed is for."""

    WEIGHTS = 0
    SPLIT = 1
    FEED = 2
    SELECTION = 3
    REPORT = 4


def seed_for(job: Job, use: Use, step: int = 0) -> int:
    """Seeds lie far apart, since a batch of environments takes consecutive ones."""
    return int(np.random.default_rng([job.seed, use, step]).integers(2**30))


@dataclasses.dataclass(frozen=True)
class Parts:
    """`training_data` is the task's demonstrations less any that the judge holds out."""

    task: Task
    feed: Feed
    agent: TFAgent
    judge: Judge | None
    training_data: Demonstrations | None
    steps: int


def assemble(job: Job) -> Parts:
    assert job.feed is not None and job.agent is not None
    feed = job.feed()
    task = load_task(
        job.env,
        job.demos,
        default_env=job.default_env,
        env_kwargs=job.env_kwargs or {},
        use_envpool=job.use_envpool,
        needs_env=feed.online,
        needs_demos=job.imitation or not feed.online,
    )
    training_data, held_out = task.demonstrations, None
    if training_data is not None and not feed.online and job.evaluations:
        seed = seed_for(job, Use.SPLIT)
        training_data, held_out = split(training_data, job.held_out_fraction, seed)

    tf.keras.utils.set_random_seed(seed_for(job, Use.WEIGHTS))
    time_step_spec, action_spec = task.tensor_specs
    offered = {
        "time_step_spec": time_step_spec,
        "action_spec": action_spec,
        "demonstrations": training_data,
    }
    if job.generator is not None:
        offered["generator"] = _build(job.generator, offered)
    agent = _build(job.agent, offered)

    judge: Judge | None = None
    if held_out is not None:
        judge = HeldOutJudge(agent, held_out)
    elif feed.online and job.evaluations:
        seed = seed_for(job, Use.SELECTION)
        judge = EpisodeJudge(agent, task, job.eval_episodes, seed, imitation=job.imitation)
    steps = job.steps or (_online_steps(task) if feed.online else _OFFLINE_STEPS)
    return Parts(task, feed, agent, judge, training_data, steps)


def _online_steps(task: Task) -> int:
    return min(max(20_000 * task.size, 150_000), 500_000)


def _build(factory: Callable[..., Any], offered: dict[str, Any]) -> TFAgent:
    """Calls `factory` with those of the offered arguments that it names."""
    target = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    wanted = inspect.signature(target).parameters
    agent = factory(**{name: value for name, value in offered.items() if name in wanted})
    if not isinstance(agent, TFAgent):
        raise UserError(f"The agent and the generator must be TFAgents, and {agent!r} is not.")
    return agent
