"""The learner's dealings with collectors and an evaluator, here or on other machines."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.clock import Clock
from tfgail.core.errors import UserError
from tfgail.core.version import __version__
from tfgail.feeds import exchange as tables
from tfgail.feeds.exchange import CANDIDATES, JUDGEMENTS, Exchange, Note
from tfgail.feeds.feed import Feed
from tfgail.feeds.gatherer import Gatherer, shared_variables
from tfgail.feeds.link import Lost
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.pulse import Patience, beating
from tfgail.feeds.replay_table import REPLAY
from tfgail.feeds.server import Channel, running
from tfgail.training.assembly import Parts
from tfgail.training.job import Job
from tfgail.training.judges import Judgement
from tfgail.training.supervisor import supervised
from tfgail.training.task import Task


def online_feed(feed: Feed) -> OnlineFeed:
    if not isinstance(feed, OnlineFeed):
        raise UserError(
            "Collectors and the other roles are for the adversarial and reinforcement presets. "
            "This one is supervised: run it with 'tfgail train', without --collectors."
        )
    return feed


def collector_terms(task: Task, feed: OnlineFeed, agent: TFAgent) -> Note:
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


def evaluator_terms(job: Job, parts: Parts) -> Note:
    return collector_terms(parts.task, online_feed(parts.feed), parts.generator) | {
        "demonstrations": parts.task.demonstrations_hash,
        "score": parts.judge and parts.judge.name,
        "episodes": job.eval_episodes,
        "seed": job.seed,
    }


def _described(spec: Any) -> str:
    return " ".join(repr(spec).split())


class Evaluator:
    """A `Helper` for the selection. It takes work only once an evaluator has said hello."""

    def __init__(self, exchange: Exchange, sitting: str) -> None:
        self._exchange, self._sitting = exchange, sitting
        self._is_there = False

    def ask(self, step: int, weights: list[np.ndarray]) -> bool:
        with contextlib.suppress(Lost):
            if self._is_there:
                self._exchange.send(CANDIDATES, {"sitting": self._sitting, "step": step}, weights)
                return True
        return False

    def give_up(self) -> None:
        self._is_there = False

    def answers(self) -> Iterator[tuple[int, Judgement]]:
        with contextlib.suppress(Lost):
            for _ in range(self._exchange.sizes()[JUDGEMENTS]):
                note, _ = self._exchange.receive(JUDGEMENTS)
                if note["sitting"] == self._sitting:
                    self._is_there = True
                    if "step" in note:
                        yield note["step"], Judgement(*note["judgement"])


class Crew(NamedTuple):
    """`replay` is the server's, where that is another process."""

    gatherer: Gatherer
    evaluator: Evaluator
    replay: Channel | None


@contextlib.contextmanager
def crew_of(
    job: Job, parts: Parts, arguments: Sequence[str], scratch: Path, clock: Clock, *, anew: bool
) -> Iterator[Crew]:
    """Without a `job.server`, it starts one, and the other roles with `arguments`."""
    feed, sitting = online_feed(parts.feed), secrets.token_hex(8)
    share = -(-feed.num_envs // (job.collectors or feed.num_envs))
    note = {
        "sitting": sitting,
        "terms": evaluator_terms(job, parts),
        "environments": share,
        "backlog": -(-feed.num_envs // share),
        "horizon": parts.task.horizon,
        "imitation": job.imitation,
    }
    with contextlib.ExitStack() as stack:
        address, supervise = job.server, lambda: None
        if address is None:
            address = f"localhost:{stack.enter_context(running(tables.tables(), scratch)).port}"
            roles = ["collector"] * job.collectors + ["evaluator"] * (parts.judge is not None)
            supervise = stack.enter_context(supervised(roles, [*arguments, f"--server={address}"]))
        exchange = Exchange(address)
        stack.enter_context(beating(exchange, note))
        gatherer = Gatherer(
            exchange,
            parts.generator,
            feed,
            sitting=sitting,
            max_staleness=job.max_staleness,
            patience=Patience(job.wait_seconds, quiet=job.server is None),
            clock=clock,
            supervise=supervise,
        )
        replay = None
        if job.server and feed.replay_blocks:
            gatherer.use_servers_replay(feed.replay_blocks, anew=anew)
            replay = exchange.channel(REPLAY)
        yield Crew(gatherer, Evaluator(exchange, sitting), replay)
