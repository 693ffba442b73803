"""Builds what each role of a distributed run needs from the settings, and starts it."""

import contextlib
import dataclasses
import secrets
from pathlib import Path

import tensorflow as tf

from tfgail.core.errors import UserError
from tfgail.distributed.cluster import collector_signature, online_feed
from tfgail.distributed.exchange import Message
from tfgail.distributed.roles import run_collector, run_evaluator
from tfgail.distributed.server_role import run_server
from tfgail.distributed.supervisor import inherited_source
from tfgail.training.assembly import Components, assemble, assemble_collector
from tfgail.training.env_processes import start_workers
from tfgail.training.train_config import TrainConfig


def evaluator_signature(config: TrainConfig, components: Components) -> Message:
    """Returns what an evaluator and its learner must agree on."""
    return collector_signature(
        components.task, online_feed(components.feed), components.generator
    ) | {
        "demonstrations": components.task.demonstrations_hash,
        "score": components.evaluator and components.evaluator.name,
        "episodes": config.eval_episodes,
        "seed": config.seed,
    }


def serve(config: TrainConfig, listen: str, port: int) -> None:
    """Runs the Reverb server, which keeps its checkpoint in ROOT/server."""
    assert config.feed is not None
    folder = Path(config.root_dir or f"runs/port{port}").expanduser() / "server"
    run_server(config, online_feed(config.feed()).replay_blocks, folder, listen, port)


def collect(config: TrainConfig) -> None:
    """Runs a collector, which needs no demonstrations."""
    assert config.feed is not None
    online_feed(config.feed())
    # The run's seed would make all collectors act alike. Seeding happens only once, because it
    # destroys a variable container's client.
    tf.random.set_seed(secrets.randbits(30))
    task, feed, agent = assemble_collector(_with_learners_env(config))
    run_collector(config, task, online_feed(feed), agent)


def evaluate(config: TrainConfig) -> None:
    """Runs the evaluator."""
    components = assemble(_with_learners_env(config))
    signature = evaluator_signature(config, components)
    if components.evaluator is None:
        raise UserError(
            "With tfgail.train.evaluations = 0 there is nothing for an evaluator to do."
        )
    task, schedule, agent = components.task, components.schedule, components.agent
    with contextlib.closing(task):
        steps = schedule.steps // schedule.interval * schedule.episodes * task.horizon
        start_workers(config, task, agent.policy, schedule.episodes, steps)
        run_evaluator(config, components.evaluator, agent, signature)


def _with_learners_env(config: TrainConfig) -> TrainConfig:
    if (source := inherited_source()) is None:
        return config
    return dataclasses.replace(
        config, env=source.env, env_kwargs=source.kwargs, env_wrappers=source.wrappers
    )
