"""Whatever goes wrong, there is one message, and the last checkpoint is there to resume from."""

import errno
import functools
import os
import shutil
import time

import gymnasium
import numpy as np
import pytest
import reverb
import tensorflow as tf

import tfgail
from benchmarks.quality import faults, hosts
from tests import helpers
from tests.helpers import run_job
from tests.training.test_run import exported_weights
from tfgail import UserError
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.replay_table import serve_replay
from tfgail.feeds.server import TableClient, call_in_process, local_server
from tfgail.runtime import watchdog
from tfgail.runtime.clock import Clock
from tfgail.runtime.watchdog import stall_watchdog
from tfgail.training.checkpoints import Checkpoints

OFTEN = {"checkpoint_seconds": 0, "final_episodes": 0, "evaluations": 4, "steps": 400}


def test_a_killed_run_resumes_and_reaches_its_quality(tmp_path):
    case = faults.Case(
        "gail_dqn", 4000, ("tfgail.DQNAgent.bc_steps = 500", "tfgail.train.evaluations = 2")
    )
    outcome = faults.kill_and_resume(
        case, tmp_path, kills=2, seed=0, interval=0.2, final_episodes=5
    )
    assert (outcome.kills, outcome.went_back) == (2, 0) and outcome.during_saves
    assert outcome.summary["return_mean"] > 400 and not list(tmp_path.rglob(".draft*"))


def test_a_supervised_run_that_is_broken_off_ends_bit_for_bit_like_a_whole_one(tmp_path, caplog):
    run_job("bc", tmp_path / "whole", **OFTEN)
    calls = iter(range(99))

    def fill_the_disk(_):
        if next(calls) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"No space left on device\. Make room"):
        run_job("bc", tmp_path / "broken", hooks=[fill_the_disk], **OFTEN)
    older, newest = sorted(tmp_path.glob("broken/checkpoints/*"))
    data = next(newest.glob("agent.data*"))
    data.write_bytes(data.read_bytes()[:-1] + b"?")
    run_job("bc", tmp_path / "broken", **OFTEN)
    assert f"goes back to {older.name}" in caplog.text and "from step 200" in caplog.text
    assert helpers.same(*(exported_weights(tmp_path / name) for name in ("whole", "broken")))

    for checkpoint in tmp_path.glob("broken/checkpoints/step-*"):
        (checkpoint / "state.json").unlink()
    with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
        run_job("bc", tmp_path / "broken", **OFTEN | {"steps": 500})
    shutil.rmtree(tmp_path / "broken/checkpoints")
    with pytest.raises(UserError, match="no checkpoint to extend"):
        run_job("bc", tmp_path / "broken", **OFTEN | {"steps": 500})


def test_the_replay_and_its_priorities_come_back(tmp_path):
    def block(first):
        frames = helpers.trajectory(np.arange(first, first + 2).reshape(1, 2, 1), [[0, 0]])
        return tf.nest.map_structure(np.asarray, frames)

    context = FeedContext(None, None, None, True, 0, Clock(), scratch=tmp_path)
    (saved := tmp_path / "à b").mkdir()
    with serve_replay(2, 1, context) as replay:
        for first in (0, 10, 20):
            replay.add(block(first))
        replay.sample((64,))
        replay.reprioritize((np.array([0]), np.array([1])), np.array([1e-9]))  # That is step 21.
        for saver in context.savers:
            saver(saved)
    with serve_replay(
        2, 1, FeedContext(None, None, None, True, 0, Clock(), restored=saved)
    ) as replay:
        replay.add(block(30))
        assert set(replay.sample((999,)).windows.observation.ravel()) == {20, 30, 31}


def test_weights_that_are_not_finite_are_neither_saved_nor_exported(tmp_path):
    agent = tfgail.BCAgent(helpers.STEP_SPEC, helpers.DISCRETE)
    agent.policy.trainable_variables[0][0].assign(np.inf)
    with pytest.raises(UserError, match="NaN or infinity"):
        tfgail.export_policy(agent.policy, tmp_path / "p")
    with pytest.raises(UserError, match="NaN or infinity"):
        Checkpoints(tmp_path, agent, Clock(), seconds=0, started=0).save()
    assert not list(tmp_path.iterdir())


class Faulty(helpers.Door):
    def step(self, action):
        return time.sleep(60) if action else 1 / 0


gymnasium.register("Faulty-v0", Faulty)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (0, r"raised ZeroDivisionError.*test_faults\.py, line"),
        (1, "has not answered for 0.2 seconds"),
    ],
)
def test_an_environment_that_raises_or_hangs(action, message):
    env = tfgail.load_environment("Faulty-v0")
    env.reset()
    with pytest.raises(UserError, match=message), stall_watchdog(0.2):
        env.step(action)


def _lose_the_server(log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    watchdog._GRACE_SECONDS = 0.1
    with local_server([reverb.Table.queue("t", 2)]) as server:
        client = TableClient(functools.partial(call_in_process, server.localhost_client()), "t")
        client.put([np.zeros(1)])
        server.stop()
        with stall_watchdog(0.3):
            client.put([np.zeros(1)])


def test_a_dead_reverb_server_ends_the_process_though_its_call_is_deaf(tmp_path):
    process = hosts.forkserver().Process(
        target=_lose_the_server, args=[tmp_path / "log"], daemon=True
    )
    process.start()
    process.join(60)
    assert process.exitcode == 2
    assert "Reverb server has not answered" in (tmp_path / "log").read_text()
