"""The learner's side of remote collection: weights go out, and rollouts come in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.trajectories.trajectory import Trajectory

from tfgail.core.episode import concatenate, rows
from tfgail.core.errors import UserError, notice
from tfgail.distributed.exchange import ROLLOUTS, WEIGHTS, Exchange
from tfgail.feeds.online import OnlineFeed
from tfgail.feeds.replay_table import REPLAY
from tfgail.feeds.server import ServerUnavailable
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import Deadline, polls
from tfgail.storage.names import named_variables


def shared_variables(agent: TFAgent) -> dict[str, tf.Variable]:
    """Returns the variables that a collector needs, by name.

    They include the step counter, on which a stock agent's exploration schedule may depend.
    """
    return named_variables(agent.collect_policy) | {"train_step": agent.train_step_counter}


class RemoteCollector:
    """A `CollectFn` that assembles rounds of the feed's size from the collectors' rollouts.

    Args:
        exchange: The connection to the server's tables.
        agent: The agent whose collect policy the collectors copy.
        feed: The feed, which sets the size of a round.
        session_id: Identifies this learner process, since a resumed one restarts its versions.
        max_staleness: On-policy rollouts from more updates ago than this are dropped.
        deadline: Limits the wait for the server and the collectors.
        clock: Records the time spent waiting.
        supervise: Is called while waiting, to restart local collectors that have crashed.

    Attributes:
        dropped: The number of single-environment rollouts that were dropped as stale.
    """

    def __init__(
        self,
        exchange: Exchange,
        agent: TFAgent,
        feed: OnlineFeed,
        *,
        session_id: str,
        max_staleness: int,
        deadline: Deadline,
        clock: Clock,
        supervise: Callable[[], None],
    ) -> None:
        self._exchange, self._session_id = exchange, session_id
        self._variables, self._structure = shared_variables(agent), agent.collect_data_spec
        self._num_envs = feed.num_envs
        self._max_staleness = np.inf if feed.replay_blocks else max_staleness
        self._deadline, self._clock, self._supervise = deadline, clock, supervise
        self._version = 0
        self._queue: list[tuple[int, Trajectory]] = []
        self._prepare: Callable[[], None] | None = None
        self.dropped = 0

    def use_remote_replay(self, blocks: int, *, clear_replay: bool) -> None:
        """Checks the server's replay table, and optionally clears it, once the server responds."""

        def prepare() -> None:
            table = self._exchange.connection.tables().get(REPLAY)
            if table is None or table.max_size != blocks:
                raise UserError(
                    f"The server at {self._exchange.address} does not have this run's replay. "
                    "Give every role the same gin files and flags."
                )
            if clear_replay:
                self._exchange.table(REPLAY).clear()

        self._prepare = prepare

    def __call__(self, random_actions: bool) -> Trajectory:
        self._version += 1
        message = {
            "session_id": self._session_id,
            "version": self._version,
            "random_actions": random_actions,
        }
        self._queue = [pair for pair in self._queue if self._is_fresh(*pair)]
        self._deadline.reset()
        with self._clock.measure("wait"):
            self._fill(message)
        taken, room = [], self._num_envs
        while room:
            version, rollout = self._queue.pop(0)
            if len(rollout.step_type) > room:
                self._queue.insert(0, (version, rows(rollout, slice(room, None))))
            taken.append(rows(rollout, slice(room)))
            room -= len(taken[-1].step_type)
        return concatenate(taken)

    def _fill(self, message: dict[str, Any]) -> None:
        published = False
        for _ in polls():
            self._supervise()
            try:
                sizes = self._exchange.sizes()
                if self._prepare:
                    self._prepare()
                    self._prepare = None
                if not (published and sizes[WEIGHTS]):  # A restarted server has no weights.
                    self._exchange.push_weights(message, self._variables)
                    published = True
                for _ in range(sizes[ROLLOUTS]):
                    if not self._is_full():
                        self._receive()
            except ServerUnavailable:
                published = False
                self._deadline.waiting_for(f"the server at {self._exchange.address}")
                continue
            if self._is_full():
                return
            self._deadline.waiting_for("a collector")

    def _is_full(self) -> bool:
        return sum(len(rollout.step_type) for _, rollout in self._queue) >= self._num_envs

    def _receive(self) -> None:
        message, arrays = self._exchange.receive(ROLLOUTS)
        if message["session_id"] == self._session_id:
            rollout = tf.nest.pack_sequence_as(self._structure, arrays)
            if self._is_fresh(message["version"], rollout):
                self._queue.append((message["version"], rollout))
                self._deadline.reset()

    def _is_fresh(self, version: int, rollout: Trajectory) -> bool:
        if self._version - version <= self._max_staleness:
            return True
        before, self.dropped = self.dropped, self.dropped + len(rollout.step_type)
        if before < 5 * self._num_envs <= self.dropped:
            notice(
                "Rollouts are arriving too stale to learn from, and are dropped. Use fewer or more "
                "equal collectors, or raise tfgail.train.max_staleness."
            )
        return False
