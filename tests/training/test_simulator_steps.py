"""Where a run's simulator steps are taken, and how many."""

import itertools
import logging
import os
import re
import threading

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tests import costly_tasks, helpers
from tests.helpers import run_job
from tfgail import UserError
from tfgail.api import prepare_run
from tfgail.core.run_state import RunState
from tfgail.data.builtin import builtin_demonstrations
from tfgail.feeds.feed import Batch
from tfgail.runtime.clock import Clock
from tfgail.training import env_processes
from tfgail.training.loop import run_loop

pytestmark = pytest.mark.usefixtures("plain_graphs")

ROUNDS = "tfgail.RolloutFeed.num_envs = 4", "tfgail.RolloutFeed.rollout_steps = 32"
OVERLAP = "tfgail.RolloutFeed.overlap = True"


@pytest.mark.parametrize(
    ("presets", "bindings"),
    [("ppo", [*ROUNDS, OVERLAP]), ("reinforce", []), ("dqn", []), ("dagger", [])],
)
def test_a_budget_bounds_every_step_that_the_simulator_takes(tmp_path, presets, bindings):
    log = tmp_path / "log"
    task = {"env": costly_tasks.counted, "env_kwargs": {"log": str(log)}}
    task |= {"expert": lambda x: int(x[2] + x[3] > 0)} if presets == "dagger" else {}
    summary = run_job(presets, tmp_path / "run", *bindings, step_budget=5000, **task)
    assert 2500 < summary["env_steps"] < log.stat().st_size <= 5000
    assert summary["episodes"] > 0 and len(summary["history"]) > 2


def test_a_budget_that_cannot_be_kept_is_refused(tmp_path):
    with pytest.raises(UserError, match="no room to train"):
        run_job("ppo", tmp_path, step_budget=3000)
    with pytest.raises(UserError, match=r"ReplayFeed\.warmup_steps") as refusal:
        run_job("dqn", tmp_path, step_budget=900)
    advised = int(re.search(r"A budget of ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert prepare_run(["dqn"], [], {"step_budget": advised}).components.steps > 0
    with pytest.raises(UserError, match="cannot bound them"):
        run_job("ppo", tmp_path, step_budget=10**6, collectors=2)


@pytest.mark.parametrize("steps", [14_000, 60_000, 239_999])
def test_off_policy_selection_takes_at_most_its_fraction(tmp_path, steps):
    def schedule(**flags):
        flags |= {"root_dir": str(tmp_path), "steps": steps}
        return prepare_run(["dqn"], [], flags).components.schedule

    planned = schedule()
    evaluations = 1 + -(-steps // planned.interval)
    episodes = evaluations * planned.episodes + 3 * planned.reevaluation_episodes
    assert 0.09 * steps < 500 * episodes <= 0.15 * steps
    assert schedule(eval_episodes=5).episodes == 5


@pytest.mark.parametrize("bindings", [ROUNDS, (*ROUNDS, OVERLAP)], ids=["in turn", "overlapped"])
def test_a_run_repeats_exactly_with_any_number_of_processes(tmp_path, bindings):
    flags = {"steps": 1000, "use_envpool": False, "evaluations": 2, "final_episodes": 4}
    one, two = (
        run_job("ppo", tmp_path / str(n), *bindings, env_processes=n, **flags) for n in (1, 2)
    )
    assert (one["history"], one["return_mean"]) == (two["history"], two["return_mean"])
    assert len({entry["return"] for entry in one["history"]}) > 1


def test_overlapped_rollouts_are_weighted_by_the_policy_of_one_update_before(tmp_path):
    run = prepare_run(["ppo"], [*ROUNDS, OVERLAP], {"root_dir": str(tmp_path)})
    run._state = RunState()
    agent, policy = run.components.agent, run.components.agent.collect_policy
    history = []

    def log_probability(rollout, values):
        present = helpers.values_of(policy)
        for assigned in (values, present):
            for variable, value in zip(policy.variables(), assigned, strict=True):
                variable.assign(value)
            if assigned is values:
                found = policy.log_probability(rollout.observation, rollout.action).numpy()
        return found.reshape(rollout.action.shape)

    with run.components.feed.open(run._feed_context()) as batches:
        for _ in range(4):
            batch = next(batches)
            history.append(helpers.values_of(policy))
            now, acted = (log_probability(batch.experience, x) for x in (history * 2)[:-3:-1])
            np.testing.assert_allclose(batch.experience.policy_info["log_probability"], now, 1e-4)
            np.testing.assert_allclose(batch.weights, np.minimum(np.exp(now - acted), 2), 1e-4)
            agent.train(batch.experience, batch.weights)
            batch.meanwhile()
    assert np.ptp(batch.weights) > 0.01


def test_overlapped_gail_learns_and_other_networks_are_refused(tmp_path):
    flags = {"steps": 60_000, "evaluations": 0, "final_episodes": 10}
    assert run_job("gail_ppo from_scratch", tmp_path, **flags)["return_mean"] > 400
    with pytest.raises(UserError, match="overlap needs"):
        run_job("ppo", tmp_path / "other", OVERLAP, "tfgail.PPOAgent.memory_size = 4")


@pytest.mark.parametrize(
    ("bindings", "flags", "overlaps"),
    [
        ([], {}, True),
        ([], {"step_budget": 50_000}, False),
        (["tfgail.PPOAgent.memory_size = 4"], {}, False),
    ],
)
def test_gail_overlaps_by_default_where_it_can(tmp_path, bindings, flags, overlaps):
    run = prepare_run(["gail_ppo"], [*ROUNDS, *bindings], {"root_dir": str(tmp_path), **flags})
    run._state = RunState()
    with run.components.feed.open(run._feed_context()) as batches:
        assert bool(next(batches).meanwhile) == overlaps


def test_the_simulator_keeps_its_thread_and_its_fault_waits_for_the_update():
    state, threads, failed = RunState(), [], threading.Event()

    def update(experience):
        waits = tf.numpy_function(lambda: state.steps and int(failed.wait(5)), [], tf.int64)
        return LossInfo(tf.cast(waits, tf.float32), ())

    def simulate():
        threads.append(threading.current_thread())
        if len(threads) == 2:
            assert state.steps == 10  # The second update is still under way.
            failed.set()
            raise UserError("The environment raised")

    batches = itertools.repeat(Batch(np.zeros(1), 10, meanwhile=simulate))
    with pytest.raises(UserError, match="raised"):
        run_loop(update, batches, [], state, 100, Clock(), online=True)
    assert state.steps == 20 and threads == [threading.current_thread()] * 2


def test_processes_are_used_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    count = env_processes.processes_for
    assert count(8e-6, 8e-6, 16, 10**7) == 1  # The messages cost more than the steps.
    assert count(1e-4, 1e-4, 16, 1000) == 1  # Starting costs more than the run.
    assert count(1e-4, 1e-4, 16, 10**6) == 2
    assert count(1e-2, 1e-5, 16, 10**6) == 8
    assert count(1e-2, 1e-5, 3, 10**6) == 3


@pytest.mark.parametrize("draws_globally", [False, True])
def test_a_slow_simulator_moves_unless_that_would_change_it(tmp_path, caplog, draws_globally):
    caplog.set_level(logging.INFO, "tfgail")
    demos = helpers.save_npz(tmp_path / "d.npz", builtin_demonstrations("CartPole-v1"))
    task = {"env": costly_tasks.Slow, "env_kwargs": {"draws_globally": draws_globally}}
    summary = run_job("bc", tmp_path / "run", demos=demos, steps=1, final_episodes=6, **task)
    assert summary["episodes"] == 6
    assert ("processes share them" in caplog.text) != draws_globally


def test_a_quarter_of_each_batch_can_be_the_experts_transitions(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tfgail")
    binding = "tfgail.ReplayFeed.expert_fraction = 0.25"
    run = prepare_run(["gail_dqn"], [binding], {"root_dir": str(tmp_path)})
    run._state = RunState()
    with run.components.feed.open(run._feed_context()) as batches:
        windows = next(batches).experience
    shown = {
        (*episode.observations[time], episode.actions[time], *episode.observations[time + 1])
        for episode in run.components.task.demonstrations.episodes
        for time in range(len(episode) - 1)
    }
    steps = zip(windows.observation[0], windows.action[0], strict=True)
    assert sum((*seen[0], taken[0], *seen[1]) in shown for seen, taken in steps) in (31, 32)
    run = prepare_run(["gail_dqn"], [binding], {"root_dir": str(tmp_path), "every": 2})
    run._state = RunState()
    with run.components.feed.open(run._feed_context()):
        assert "they lack actions or steps" in caplog.text
