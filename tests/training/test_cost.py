"""A run says what it will cost, and keeps to --minutes."""

import dataclasses
import json
import logging
import re

import numpy as np
import pytest

import tfgail
from benchmarks.tasks import table
from tfgail.core.run_state import RunState
from tfgail.data import video
from tfgail.evaluation import replay
from tfgail.runtime.clock import Clock
from tfgail.storage import names
from tfgail.training import cost
from tfgail.training.pace import Pace
from tfgail.training.time_budget import CloningBudget, TimeBudget, Timing


class Simulated:
    """A run of 100,000 steps on a clock of its own, whose first update compiles for 9 seconds."""

    def __init__(self, minutes, state=None, now=10.0):
        self.state, self.now = state or RunState(), now + 9
        self.budget = TimeBudget(minutes, 100_000, 10, self.state, lambda: self.now)
        self._pace = Pace(self.state, 100_000, Clock(), self._fit, lambda: self.now)

    def _fit(self, seconds):
        self.budget.fit(Timing(seconds, ending=20))

    def train(self, seconds_per_step, until=np.inf):
        while self.state.steps < self.budget.steps and self.now < until:
            self.state.steps, self.now = self.state.steps + 1, self.now + seconds_per_step
            self._pace()
        return self


def test_a_budget_follows_the_load_survives_resuming_and_never_lengthens_a_run():
    run = Simulated(10).train(0.05, until=100)
    assert run.budget.steps == pytest.approx((600 - 20 - 19) / 0.05, rel=0.01)
    stored = RunState(**json.loads(json.dumps(dataclasses.asdict(run.state))))
    resumed = Simulated(10, stored, run.now)
    assert resumed.budget.steps == run.budget.steps  # So the learning rate does not jump.
    assert resumed.train(0.2).now == pytest.approx(580, abs=2)
    assert Simulated(10, stored, resumed.now).train(0.2).state.steps == stored.steps
    assert Simulated(20, stored, resumed.now).train(0.2).now == pytest.approx(1180, abs=2)
    assert Simulated(None, stored).budget.steps == 100_000
    assert Simulated(10).train(0.001).state.steps == 100_000


def test_a_budget_that_the_start_has_used_up_still_trains_and_says_so(caplog):
    run = Simulated(1, now=100).train(0.1)
    assert run.state.steps * 0.1 == pytest.approx(5 + 15, abs=1)
    assert caplog.text.count("will overrun --minutes 1") == 1


def test_costly_evaluations_become_fewer():
    budget = TimeBudget(10, 100_000, 10, RunState(), lambda: 0.0)
    budget.fit(Timing(0.01, evaluation=40))
    assert (budget.evaluations, budget.steps) == (3, 48_000)


def test_cloning_leaves_half_of_the_time_to_what_follows():
    taken, length = 0, 5000
    budget = CloningBudget(2, length, lambda: 20 + 0.1 * taken)
    while taken < length:
        length = budget(taken := taken + 10)
    assert taken == pytest.approx(500, abs=10)


def test_a_run_prints_its_cost_ends_within_its_minutes_and_is_then_finished(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tfgail")
    states = np.random.default_rng(0).normal(size=(6, 50, 2))
    demos = tfgail.Demonstrations(tfgail.Episode(x, np.tanh(x)) for x in states)
    given = {"demos": demos, "root_dir": tmp_path, "steps": 10**9, "minutes": 0.01}
    summary = tfgail.train("bc.gin", contest=False, **given).summary
    assert 0 < summary["train_steps"] < 10**7 and summary["expected_seconds"] < 600
    assert re.search(r"Time: about .*Memory: about .*Disk: about .*To shorten", caplog.text, re.S)
    assert tfgail.train("bc.gin", contest=False, **given).summary == summary
    assert "already finished" in caplog.text


def test_a_run_on_video_says_its_cost_first_and_decodes_each_frame_once(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "tfgail")
    monkeypatch.setenv("TFGAIL_CACHE_DIR", str(tmp_path / "cache"))
    demos, decoded = table.record(tmp_path / "set", (96, 128), 3, 300), []

    def counted(cursor, seconds, form, frame_at=video._Cursor.frame_at):
        decoded.append(seconds)
        return frame_at(cursor, seconds, form)

    def timed(self, context, time_a_step=cost.Cost._time_a_step):
        before = names.values_of(names.named_variables(context.agent))
        seconds = time_a_step(self, context)
        np.testing.assert_equal(names.values_of(names.named_variables(context.agent)), before)
        return seconds

    monkeypatch.setattr(video._Cursor, "frame_at", counted)
    monkeypatch.setattr(cost.Cost, "_time_a_step", timed)
    monkeypatch.setattr(cost, "_LONG_DECODING_SECONDS", 0)
    monkeypatch.setattr(replay, "_MAX_BYTES", 2_000_000)  # As few steps as with frames of 480 x 640
    summary = tfgail.train("bc.gin", demos=demos, root_dir=tmp_path / "run", steps=3).summary
    assert caplog.text.index("Expected cost") < caplog.text.index("Decoding 1,800 frames once")
    assert 1800 < len(decoded) < 1800 + 700  # The checks read a few frames at their own size.
    assert summary["train_steps"] == 3 and "used" in summary["image_use"]
