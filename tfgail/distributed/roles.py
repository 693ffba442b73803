"""The collector and the evaluator. Each works until the learner ends the run."""

import contextlib
import secrets
import time
from collections.abc import Iterator

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.common import assign
from tfgail.core.errors import LOGGER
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
from tfgail.evaluation.selection import policy_variables
from tfgail.feeds.feed import Sources
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime import interrupts
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import polls
from tfgail.runtime.watchdog import watching


@contextlib.contextmanager
def _joined(config: ClusterConfig) -> Iterator[tuple[Exchange, HeartbeatListener]]:
    assert config.server is not None
    exchange = Exchange(config.server)
    listener = HeartbeatListener(exchange, config.wait_seconds)
    with listener.in_background(), watching(config.stall_seconds):
        yield exchange, listener


def run_collector(config: ClusterConfig, task: Task, feed: OnlineFeed, agent: TFAgent) -> None:
    feed.check(agent)
    signature, variables = collector_signature(task, feed, agent), shared_variables(agent)

    def next_weights(learner: Message) -> Message | None:
        """Waits until the learner has less than a round waiting. None means a new learner."""
        for _ in polls():
            interrupts.check()
            if listener.signature(signature)["sitting"] != learner["sitting"]:
                break
            with contextlib.suppress(ServerUnavailable):
                sizes = exchange.sizes()
                wanted = sizes[WEIGHTS] and sizes[ROLLOUTS] < learner["backlog"]
                if wanted and (message := exchange.pull_weights(learner["sitting"], variables)):
                    return message
        return None

    with _joined(config) as (exchange, listener):
        while learner := listener.signature(signature):
            seed, count = secrets.randbits(30), learner["environments"]
            LOGGER.info("Collecting from %d of %s, with seed %d.", count, task.env_id, seed)
            sources = Sources(
                agent,
                task.make_environment,
                None,
                hide_rewards=learner["imitation"],
                seed=seed,
                clock=Clock(),
                horizon=learner["horizon"],
            )
            with task.make_environment(count, seed) as env:
                play = feed.collector(sources, env)
                while message := next_weights(learner):
                    rollout = play(message["at_random"])
                    with contextlib.suppress(ServerUnavailable):
                        exchange.send(ROLLOUTS, message, tf.nest.flatten(rollout))


def run_evaluator(
    config: ClusterConfig, evaluator: Evaluator, agent: TFAgent, signature: Message
) -> None:
    variables = policy_variables(agent)
    with _joined(config) as (exchange, listener):
        while True:
            interrupts.check()
            session_id = listener.signature(signature)["sitting"]
            with contextlib.suppress(ServerUnavailable):
                sizes = exchange.sizes()
                if sizes[CANDIDATES]:
                    message, weights = exchange.receive(CANDIDATES)
                    if message["sitting"] == session_id:
                        assign(variables, weights)
                        result = evaluator()
                        exchange.send(EVALUATIONS, message | {"judgement": result})
                        figures = (f"{name} {x:.4g}" for name, x in result.figures.items())
                        LOGGER.info("Step %s: %s", f"{message['step']:,}", ", ".join(figures))
                    continue
                if not sizes[EVALUATIONS]:
                    exchange.send(EVALUATIONS, {"sitting": session_id})  # Hello
            time.sleep(HEARTBEAT_SECONDS)
