"""Builds what each role of a distributed run needs from the settings, and starts it."""

import contextlib
import secrets
from pathlib import Path

import tensorflow as tf

from tfgail.assembly.components import assemble, assemble_collector
from tfgail.config.settings import Settings
from tfgail.core.errors import UserError
from tfgail.distributed.cluster import online_feed
from tfgail.distributed.roles import run_collector, run_evaluator
from tfgail.distributed.server_role import run_server
from tfgail.distributed.supervisor import inherited_source
from tfgail.training.env_processes import start_workers
from tfgail.training.run_folder import RunFolder


def serve(settings: Settings, listen: str, port: int) -> None:
    """Runs the Reverb server, which keeps its checkpoint in ROOT/server."""
    folder = Path(settings.run.root_dir or f"runs/port{port}").expanduser() / "server"
    run_server(
        settings.cluster,
        online_feed(settings.algorithm.make_feed()).replay_blocks,
        folder,
        listen,
        port,
    )


def collect(settings: Settings, folder: RunFolder) -> None:
    """Runs a collector, which needs no demonstrations."""
    online_feed(settings.algorithm.make_feed())
    # The run's seed would make all collectors act alike. Seeding happens only once, because it
    # destroys a variable container's client.
    tf.random.set_seed(secrets.randbits(30))
    task, feed, agent = assemble_collector(_with_learners_env(settings), folder)
    run_collector(settings.cluster, task, online_feed(feed), agent)


def evaluate(settings: Settings, folder: RunFolder) -> None:
    """Runs the evaluator."""
    components = assemble(_with_learners_env(settings), folder)
    signature = components.evaluator_signature(settings.run.seed)
    if components.evaluator is None:
        raise UserError(
            "With tfgail.train.evaluations = 0 there is nothing for an evaluator to do."
        )
    task, schedule, agent = components.task, components.schedule, components.agent
    with contextlib.closing(task):
        steps = schedule.steps // schedule.interval * schedule.episodes * task.horizon
        start_workers(settings, task, agent.policy, schedule.episodes, steps)
        run_evaluator(settings.cluster, components.evaluator, agent, signature)


def _with_learners_env(settings: Settings) -> Settings:
    if (source := inherited_source()) is None:
        return settings
    return settings.replace(env=source.env, env_kwargs=source.kwargs, env_wrappers=source.wrappers)
