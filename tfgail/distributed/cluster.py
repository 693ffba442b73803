"""Connects the learner to collectors and an evaluator, on this machine or on others."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.demonstrations import metadata_of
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
from tfgail.feeds.replay_table import REPLAY, check_can_replay
from tfgail.feeds.server import ServerUnavailable, TableClient, private_server
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import Deadline
from tfgail.runtime.optional_reverb import need_reverb
from tfgail.storage.names import Weights


def online_feed(feed: Feed) -> OnlineFeed:
    """Returns the feed, or raises a `UserError` if it does not collect experience."""
    if not isinstance(feed, OnlineFeed):
        raise UserError(
            "Collectors and the other roles are for the adversarial and reinforcement presets. "
            "This one is supervised: run it with 'tfgail train', without --collectors."
        )
    return feed


def check_reverb(config: ClusterConfig, feed: Feed) -> None:
    """Refuses a run that needs Reverb where it is missing. Call it before any slow work."""
    if config.collectors or config.server:
        need_reverb("A run with collectors", "train in one process, without --collectors")
    if feed.online and feed.data != "on_policy":
        check_can_replay()


def collector_signature(task: Task, feed: OnlineFeed, agent: TFAgent) -> Message:
    """Returns the settings that a collector and its learner must agree on."""
    return {
        "tfgail's version": __version__,
        "environment": task.env_id,
        "wrappers": ", ".join(task.source.wrapper_names if task.source else ()),
        "action mask": task.action_mask,
        "text encoder": task.revisions.get(getattr(task.text_encoder, "name", "")),
        "time limit": task.time_limit,
        "observations": _one_line(task.observation_spec),
        "actions": _one_line(task.action_spec),
        "feed": type(feed).__name__,
        "rollout steps": feed.rollout_steps,
        "agent": type(agent).__name__,
        "window": agent.train_sequence_length,
        "weights": " ".join(str(v.shape) for v in shared_variables(agent).values()),
    }


def _one_line(spec: Any) -> str:
    return " ".join(repr(spec).split())


class RemoteEvaluator:
    """An `AsyncEvaluator` that accepts candidates once an evaluator process has reported in.

    Args:
        exchange: The connection to the server's tables.
        session_id: Identifies this learner process, so that results for an earlier one are ignored.
    """

    def __init__(self, exchange: Exchange, session_id: str) -> None:
        self._exchange, self._session_id = exchange, session_id
        self._available = False

    def submit(self, step: int, weights: Weights) -> bool:
        with contextlib.suppress(ServerUnavailable):
            if self._available:
                message = {"session_id": self._session_id, "step": step, "names": list(weights)}
                self._exchange.send(CANDIDATES, message, list(weights.values()))
                return True
        return False

    def mark_unavailable(self) -> None:
        self._available = False

    def poll(self) -> Iterator[tuple[int, EvaluationResult]]:
        with contextlib.suppress(ServerUnavailable):
            for _ in range(self._exchange.sizes()[EVALUATIONS]):
                message, _ = self._exchange.receive(EVALUATIONS)
                if message["session_id"] == self._session_id:
                    self._available = True
                    if "step" in message:
                        yield message["step"], EvaluationResult(*message["result"])


class Cluster(NamedTuple):
    """The learner's handles on the other roles.

    Attributes:
        collector: Returns rounds of rollouts from the collectors.
        evaluator: Sends candidates to the evaluator.
        replay: The replay table if the server is another process, and otherwise None.
    """

    collector: RemoteCollector
    evaluator: RemoteEvaluator
    replay: TableClient | None


@contextlib.contextmanager
def open_cluster(
    config: ClusterConfig,
    task: Task,
    feed: OnlineFeed,
    agent: TFAgent,
    signature: Message,
    *,
    with_evaluator: bool,
    hide_rewards: bool,
    arguments: Sequence[str],
    scratch: Path,
    clock: Clock,
    clear_replay: bool,
) -> Iterator[Cluster]:
    """Joins the cluster as its learner, and sends heartbeats for the duration of the block.

    Args:
        config: The cluster's settings. Without a `server`, it starts one, and the other roles too.
        task: The run's task.
        feed: The feed that the collectors fill.
        agent: The agent whose collect policy the collectors copy.
        signature: The settings that the other roles must agree with.
        with_evaluator: Whether to start an evaluator beside the collectors.
        hide_rewards: Whether collectors replace the environment's rewards by zeros.
        arguments: The command-line flags for the roles that it starts.
        scratch: The parent of the server's temporary folder.
        clock: Records the time spent waiting for collectors.
        clear_replay: Whether to empty a remote server's replay, as a new run must.
    """
    check_reverb(config, feed)
    session_id = secrets.token_hex(8)
    envs_per_collector = -(-feed.num_envs // (config.collectors or feed.num_envs))
    message = {
        "session_id": session_id,
        "signature": signature,
        "environments": envs_per_collector,
        "backlog": -(-feed.num_envs // envs_per_collector),
        "horizon": task.horizon,
        "imitation": hide_rewards,
        "angles": metadata_of(task.demonstrations).angles if task.demonstrations else (),
    }
    with contextlib.ExitStack() as stack:
        address, supervise = config.server, lambda: None
        if address is None:
            address = stack.enter_context(private_server(tables.tables(), scratch))
            roles = ["collector"] * config.collectors + ["evaluator"] * with_evaluator
            assert task.source is not None
            flags = [*arguments, f"--server={address}"]
            supervise = stack.enter_context(supervised(roles, flags, task.source))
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
            collector.use_remote_replay(feed.replay_blocks, clear_replay=clear_replay)
            replay = exchange.table(REPLAY)
        yield Cluster(collector, RemoteEvaluator(exchange, session_id), replay)
