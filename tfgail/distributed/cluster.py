"""The learner's dealings with collectors and an evaluator, here or on other machines."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.errors import UserError
from tfgail.core.version import __version__
from tfgail.distributed import exchange as tables
from tfgail.distributed.cluster_config import ClusterConfig
from tfgail.distributed.exchange import CANDIDATES, EVALUATIONS, Exchange, Message
from tfgail.distributed.heartbeat import sending_heartbeats
from tfgail.distributed.remote_collector import RemoteCollector, shared_variables
from tfgail.distributed.supervisor import supervised
from tfgail.envs.task import Task
from tfgail.evaluation.evaluators import EvaluationResult
from tfgail.feeds.feed import Feed
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.replay_table import REPLAY
from tfgail.feeds.server import Channel, ServerUnavailable, running
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import Deadline


def online_feed(feed: Feed) -> OnlineFeed:
    if not isinstance(feed, OnlineFeed):
        raise UserError(
            "Collectors and the other roles are for the adversarial and reinforcement presets. "
            "This one is supervised: run it with 'tfgail train', without --collectors."
        )
    return feed


def collector_signature(task: Task, feed: OnlineFeed, agent: TFAgent) -> Message:
    """What a collector and its learner must agree on."""
    return {
        "tfgail's version": __version__,
        "environment": task.env_id,
        "time limit": task.time_limit,
        "observations": _described(task.observation_spec),
        "actions": _described(task.action_spec),
        "feed": type(feed).__name__,
        "rollout steps": feed.rollout_steps,
        "agent": type(agent).__name__,
        "window": agent.train_sequence_length,
        "weights": " ".join(str(v.shape) for v in shared_variables(agent)),
    }


def _described(spec: Any) -> str:
    return " ".join(repr(spec).split())


class RemoteEvaluator:
    """A `AsyncEvaluator` for the selection. It takes work only once an evaluator has said hello."""

    def __init__(self, exchange: Exchange, session_id: str) -> None:
        self._exchange, self._session_id = exchange, session_id
        self._is_there = False

    def ask(self, step: int, weights: list[np.ndarray]) -> bool:
        with contextlib.suppress(ServerUnavailable):
            if self._is_there:
                self._exchange.send(
                    CANDIDATES, {"sitting": self._session_id, "step": step}, weights
                )
                return True
        return False

    def give_up(self) -> None:
        self._is_there = False

    def answers(self) -> Iterator[tuple[int, EvaluationResult]]:
        with contextlib.suppress(ServerUnavailable):
            for _ in range(self._exchange.sizes()[EVALUATIONS]):
                message, _ = self._exchange.receive(EVALUATIONS)
                if message["sitting"] == self._session_id:
                    self._is_there = True
                    if "step" in message:
                        yield message["step"], EvaluationResult(*message["judgement"])


class Cluster(NamedTuple):
    """`replay` is the server's, where that is another process."""

    collector: RemoteCollector
    evaluator: RemoteEvaluator
    replay: Channel | None


@contextlib.contextmanager
def open_cluster(
    config: ClusterConfig,
    task: Task,
    feed: OnlineFeed,
    agent: TFAgent,
    signature: Message,
    *,
    evaluates: bool,
    hide_rewards: bool,
    arguments: Sequence[str],
    scratch: Path,
    clock: Clock,
    anew: bool,
) -> Iterator[Cluster]:
    """Without a `config.server`, it starts one, and the other roles with `arguments`."""
    session_id = secrets.token_hex(8)
    share = -(-feed.num_envs // (config.collectors or feed.num_envs))
    message = {
        "sitting": session_id,
        "terms": signature,
        "environments": share,
        "backlog": -(-feed.num_envs // share),
        "horizon": task.horizon,
        "imitation": hide_rewards,
    }
    with contextlib.ExitStack() as stack:
        address, supervise = config.server, lambda: None
        if address is None:
            address = f"localhost:{stack.enter_context(running(tables.tables(), scratch)).port}"
            roles = ["collector"] * config.collectors + ["evaluator"] * evaluates
            supervise = stack.enter_context(supervised(roles, [*arguments, f"--server={address}"]))
        exchange = Exchange(address)
        stack.enter_context(sending_heartbeats(exchange, message))
        collector = RemoteCollector(
            exchange,
            agent,
            feed,
            session_id=session_id,
            max_staleness=config.max_staleness,
            deadline=Deadline(config.wait_seconds, quiet=config.server is None),
            clock=clock,
            supervise=supervise,
        )
        replay = None
        if config.server and feed.replay_blocks:
            collector.use_servers_replay(feed.replay_blocks, anew=anew)
            replay = exchange.channel(REPLAY)
        yield Cluster(collector, RemoteEvaluator(exchange, session_id), replay)
