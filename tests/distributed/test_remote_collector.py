"""The learner's side of the exchange, against collectors that the tests play themselves."""

import numpy as np
import pytest
import tensorflow as tf

import tfgail
from tests import helpers
from tfgail.distributed import exchange as tables
from tfgail.distributed.remote_collector import RemoteCollector, shared_variables
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.replay import ReplayFeed
from tfgail.feeds.rollout import RolloutFeed
from tfgail.feeds.server import local_server
from tfgail.runtime.clock import Clock
from tfgail.runtime.deadline import Deadline


@pytest.fixture
def exchange():
    with local_server(tables.tables()) as server:
        yield tables.Exchange(f"localhost:{server.port}")


def collector(exchange, agent, feed):
    settings = {"max_staleness": 1, "deadline": Deadline(0.3), "supervise": lambda: None}
    return RemoteCollector(exchange, agent, feed, session_id="now", clock=Clock(), **settings)


def send(exchange, marks, version, session_id="now", steps=2):
    """A rollout for each mark, which is its reward."""
    shape = (len(marks), steps + 1)
    seen = np.zeros((*shape, *helpers.STEP_SPEC.observation.shape))
    rollout = helpers.trajectory(seen, np.zeros(shape, int), reward=np.c_[marks] * np.ones(shape))
    message = {"session_id": session_id, "version": version}
    exchange.send(tables.ROLLOUTS, message, [np.asarray(x) for x in tf.nest.flatten(rollout)])


def test_rounds_have_the_usual_size_and_stale_rollouts_are_dropped(exchange):
    gather = collector(
        exchange, tfgail.DQNAgent(helpers.STEP_SPEC, helpers.DISCRETE), RolloutFeed(num_envs=3)
    )
    send(exchange, [1, 2], version=1)
    send(exchange, [0, 0], version=1, session_id="earlier")
    send(exchange, [3, 4], version=1)
    send(exchange, [5, 6, 0], version=1)
    assert gather(False).reward[:, 0].tolist() == [1, 2, 3]
    assert gather(False).reward[:, 0].tolist() == [4, 5, 6]
    send(exchange, [0], version=1)
    send(exchange, [7, 8, 9], version=2)
    assert gather(False).reward[:, 0].tolist() == [7, 8, 9] and gather.dropped == 2
    with pytest.raises(tfgail.UserError, match="Gave up waiting for a collector"):
        gather(False)


def test_the_ratio_of_samples_to_inserts_holds_whatever_is_waiting(exchange):
    agent = tfgail.DQNAgent(helpers.STEP_SPEC, helpers.DISCRETE, n_step=1)
    feed = ReplayFeed(num_envs=2, rollout_steps=4, updates=3, batch_size=5, warmup_steps=0)
    for _ in range(4):
        send(exchange, [1, 1, 1], version=-99, steps=4)
    context = FeedContext(
        agent, None, None, True, 0, Clock(), collect=collector(exchange, agent, feed)
    )
    with feed.open(context) as batches:
        for _ in range(6):
            batch = next(batches)
            assert (batch.env_steps, batch.experience.reward.shape) == (8, (3, 5, 2))


def test_weights_arrive_exactly(exchange):
    ours, theirs = (
        shared_variables(tfgail.SACAgent(helpers.STEP_SPEC, helpers.CONTINUOUS)) for _ in range(2)
    )
    ours["train_step"].assign(2**40 + 1)
    exchange.push_weights({"session_id": "now"}, dict(reversed(ours.items())))
    assert exchange.pull_weights("earlier", theirs) is None
    assert not helpers.same(ours.values(), theirs.values())
    assert exchange.pull_weights("now", theirs) and helpers.same(ours.values(), theirs.values())
