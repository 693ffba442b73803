import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from tests.helpers import run_job
from tfgail.envs.source import EnvSource
from tfgail.evaluation.intervals import mean_interval, wilson_interval
from tfgail.evaluation.video import VideoRecorder
from tfgail.policies import portable
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.reports import charts
from tfgail.reports.diagnosis import diagnose
from tfgail.training.run_folder import RunFolder

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "<b>one"
    run_job("bc", folder, steps=300, evaluations=3, final_episodes=4)
    return folder


def test_a_report_is_one_file_with_every_dimension(run):
    page = (run / "report.html").read_text()
    assert (
        "&lt;b&gt;one" in page
        and "<b>one" not in page
        and not re.search("http|<script", page.replace("http-equiv", ""))
    )
    for part in ("Checked, and sound", "observation[3]", "Where the time went", "tfgail train"):
        assert part in page
    low, high, shares = RunFolder(run).record().details["profiles"]["actions"]["columns"]["action"]
    np.testing.assert_allclose([[low, high], *shares], [[0, 1], [0.5, 0.5], [0.5, 0.5]], atol=0.02)


@pytest.mark.parametrize(
    ("change", "curve", "words"),
    [
        ({}, {"expert_accuracy": 1.0, "policy_accuracy": 0.99}, "discriminator is saturated"),
        ({"length_mean": 100}, {}, "much shorter than the expert's (100 steps against 500)"),
        ({"return_mean": 90, "return_interval": [80, 100]}, {}, "well below"),
        ({"held_out_error": 0.3, "training_error": 0.01}, {}, "memorised"),
        ({"success_rate": 0.0}, {}, "succeeds in only 0% of its episodes"),
        ({"selected_step": 1}, {"distance": 0.8}, "ends far from the expert"),
    ],
)
def test_what_looks_wrong_is_said(run, change, curve, words):
    record = RunFolder(run).record()
    record = record._replace(
        summary=record.summary | change, details={"curves": [{"step": 1, **curve}]}
    )
    (problem,) = diagnose(record).problems
    assert words in problem


def test_the_report_says_what_it_could_not_check(run):
    record = RunFolder(run).record()
    assert not diagnose(record).unchecked and record.details["distance"] < 0.5
    unmeasured = dict.fromkeys(("return_mean", "return_interval", "length_mean"))
    offline = record._replace(summary=record.summary | unmeasured | {"episodes": 0})
    assert "never tried on the task" in diagnose(offline).unchecked[0]
    rewardless = record._replace(summary=record.summary | {"expert_return": None})
    assert "No expert's return" in diagnose(rewardless).unchecked[0]


@pytest.mark.parametrize("step", [0, 1])
def test_an_adversarial_phase_that_added_nothing_is_pointed_out(run, step):
    record = RunFolder(run).record()
    curves = [{"step": x, "distance": 0.1, "expert_accuracy": 0.5} for x in (0, 1)]
    record = record._replace(
        settings={"PPOAgent.bc_steps": "5000"},
        summary=record.summary | {"selected_step": step},
        details={"curves": curves},
    )
    assert ("added nothing" in str(diagnose(record).problems)) == (step == 0)


def test_choices_are_drawn_as_labelled_bars():
    shapes = charts.histogram("a", 0, 2, [[0.5, 0.25, 0.25]], ["up", "stay", "down"]).shapes
    assert [x.attributes["height"] for x in shapes if x.element == "rect"] == [56, 28, 28]
    assert [x.text for x in shapes if x.element == "text"] == ["up", "stay", "down"]


def test_runs_and_seeds_are_compared(run, command):
    other = shutil.copytree(run, "two")
    summary = json.loads((run / "summary.json").read_text()) | {"seed": 1, "return_mean": 300}
    Path(other, "summary.json").write_text(json.dumps(summary))
    assert "two" in command("report", run, other)
    assert (
        "<td>0, 1</td><td>400</td><td>141.4</td><td>300</td>" in Path("comparison.html").read_text()
    )
    assert "not the folder of a run" in command("report", "nowhere", status=2)


def test_eval_measures_and_films(run, command):
    said = command("eval", run, "--env=CartPole-v0", "--episodes=2", "--video=v.mp4")
    assert "Return: 200.0 (95% confidence interval 200.0 to 200.0) over 2" in said
    with av.open("v.mp4") as video:
        assert video.streams.video[0].frames == 2 * 201
    assert "does not fit" in command("eval", run, "--env=Acrobot-v1", status=2)


def test_a_task_that_cannot_be_filmed_says_why(tmp_path):
    source = EnvSource("benchmarks.memory_task:Recall-v0")
    policy = FunctionPolicy(lambda step: np.zeros(len(step.step_type), int))
    with VideoRecorder(tmp_path / "a.gif", source, policy, [0], 2) as recorder:
        assert "render_mode" in recorder.wait() and not list(tmp_path.iterdir())


def test_a_conversion_that_acts_otherwise_is_not_written(run, command, monkeypatch):
    make, runner = portable.KINDS["tflite"]

    def flipped(model):
        return lambda inputs: {"action": 1 - runner(model)(inputs)["action"]}

    monkeypatch.setitem(portable.KINDS, "tflite", (make, flipped))
    assert "only 0% of the time" in command(
        "export", run, "--format=tflite", "--output=p", status=2
    )
    assert not Path("p").exists()


def test_intervals():
    np.testing.assert_allclose(wilson_interval(8, 10), [0.4902, 0.9433], atol=1e-4)
    values = np.random.default_rng(0).normal(size=400)
    wanted = values.mean() + 1.96 * values.std() / 20 * np.array([-1, 1])
    np.testing.assert_allclose(mean_interval(values), wanted, atol=0.01)
