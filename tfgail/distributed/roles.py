"""The main loops of the collector and the evaluator. Each runs until the learner shuts it down."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.errors import LOGGER
from tfgail.core.version import __version__
from tfgail.distributed.cluster import collector_signature
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.distributed.exchange import (
    CANDIDATES,
    EVALUATIONS,
    ROLLOUTS,
    WEIGHTS,
    Exchange,
    Message,
)
from tfgail.distributed.heartbeat import HEARTBEAT_SECONDS, HeartbeatListener
from tfgail.distributed.remote_collector import shared_variables
from tfgail.envs.task import Task
from tfgail.evaluation.evaluators import Evaluator
from tfgail.feeds.feed import FeedContext, check_suits
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime import interrupts
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import polls
from tfgail.runtime.watchdog import stall_watchdog
from tfgail.storage.names import assign_by_name, policy_variables


@contextlib.contextmanager
def _connect(config: ClusterConfig) -> Iterator[tuple[Exchange, HeartbeatListener]]:
    assert config.server is not None
    exchange = Exchange(config.server)
    listener = HeartbeatListener(exchange, config.wait_seconds)
    with listener.in_background(), stall_watchdog(config.stall_seconds):
        yield exchange, listener


def run_collector(
    config: ClusterConfig, build: Callable[[Message], tuple[Task, OnlineFeed, TFAgent]]
) -> None:
    """Pulls the learner's weights, collects a rollout with them and sends it, repeatedly.

    `build` makes what collects from the learner's description of its features and actors.
    """

    def next_weights(learner: Message) -> Message | None:
        """Pulls weights once less than a round is queued. Returns None for a new learner."""
        for _ in polls():
            interrupts.check()
            if listener.learner_message(signature)["session_id"] != learner["session_id"]:
                break
            with contextlib.suppress(ServerUnavailable):
                sizes = exchange.sizes()
                wanted = sizes[WEIGHTS] and sizes[ROLLOUTS] < learner["backlog"]
                if wanted and (message := exchange.pull_weights(learner["session_id"], variables)):
                    return message
        return None

    with _connect(config) as (exchange, listener):
        first = listener.learner_message({"tfgail's version": __version__})
        task, feed, agent = build(first["signature"]["policy"])
        check_suits(agent, feed.data)
        signature, variables = collector_signature(task, feed, agent), shared_variables(agent)
        while learner := listener.learner_message(signature):
            seed, count = secrets.randbits(30), learner["environments"]
            LOGGER.info("Collecting from %d of %s, with seed %d.", count, task.env_id, seed)
            context = FeedContext(
                agent,
                task.make_environment,
                None,
                hide_rewards=learner["imitation"],
                seed=seed,
                clock=Clock(),
                horizon=learner["horizon"],
            )
            with task.make_environment(count, seed) as env:
                collect_fn = feed.collector(context, env)
                while message := next_weights(learner):
                    rollout = collect_fn(message["random_actions"])
                    with contextlib.suppress(ServerUnavailable):
                        exchange.send(ROLLOUTS, message, tf.nest.flatten(rollout))


def run_evaluator(
    config: ClusterConfig, evaluator: Evaluator, agent: TFAgent, signature: Message
) -> None:
    """Evaluates each candidate that the learner sends, and sends the result back."""
    variables = policy_variables(agent)
    with _connect(config) as (exchange, listener):
        while True:
            interrupts.check()
            session_id = listener.learner_message(signature)["session_id"]
            with contextlib.suppress(ServerUnavailable):
                sizes = exchange.sizes()
                if sizes[CANDIDATES]:
                    message, weights = exchange.receive(CANDIDATES)
                    if message["session_id"] == session_id:
                        assign_by_name(variables, dict(zip(message["names"], weights, strict=True)))
                        result = evaluator()
                        exchange.send(EVALUATIONS, message | {"result": result})
                        metrics = (f"{name} {x:.4g}" for name, x in result.metrics.items())
                        LOGGER.info("Step %s: %s", f"{message['step']:,}", ", ".join(metrics))
                    continue
                if not sizes[EVALUATIONS]:  # It reports in as available.
                    exchange.send(EVALUATIONS, {"session_id": session_id})
            time.sleep(HEARTBEAT_SECONDS)
