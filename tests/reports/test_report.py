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
from tfgail.export import portable
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.reports import charts
from tfgail.reports.diagnosis import remarks
from tfgail.reports.verdict import verdict_of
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
    for part in (
        "The policy does the task",
        "observation[3]",
        "Where the time went",
        "tfgail train",
    ):
        assert part in page
    low, high, shares = RunFolder(run).record().details["profiles"]["actions"]["columns"]["action"]
    np.testing.assert_allclose([[low, high], *shares], [[0, 1], [0.5, 0.5], [0.5, 0.5]], atol=0.02)


def changed(run, summary=(), curves=(), **fields):
    record = RunFolder(run).record()
    return record._replace(
        summary=record.summary | dict(summary), details={"curves": list(curves)}, **fields
    )


UNTRIED = {"episodes": 0, **dict.fromkeys(("return_mean", "return_interval", "length_mean"))}
FORECAST = {"episodes": 48, "has_goal": True, "examples": 50, "completed": 1, "left": 0}
UNKNOWN_EXPERT = {"expert_return": None, "forecast": None}


def forecast(**fields):
    return UNTRIED | {"forecast": FORECAST | {"stalled": 0, "believably_completed": 1} | fields}


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        ({"success_rate": 0.0}, "succeeds in only 0% of 4 fresh episodes"),
        ({"return_mean": 90, "return_interval": [80, 100]}, "well below"),
        ({"unfinished_fraction": 0.3}, "never finish: 30%"),
        (
            UNKNOWN_EXPERT | {"length_mean": 100},
            "shorter than the expert's (100 steps against 500)",
        ),
        (forecast(completed=0.1, stalled=0.9), "It stalls: 90%"),
        (forecast(completed=0.1, left=0.9), "leaves the recorded states in 90%"),
        (forecast(believably_completed=0.2), "misses those in which the recordings end"),
        (forecast(examples=4), "too little data to tell"),
        (forecast() | {"trivial_loss": 0.105}, "no better than a trivial baseline"),
        ({"finished": False}, "interrupted"),
    ],
)
def test_each_reason_for_doubt_is_a_warning(run, summary, words):
    flat = [{"step": step, "held_out_loss": 0.1} for step in (0, 150, 300)]
    verdict = verdict_of(changed(run, {"history": flat} | summary))
    (warning,) = verdict.warnings
    assert words in warning and not verdict.is_sound


@pytest.mark.parametrize(("last", "warns"), [(0.2, True), (0.29, False)])
def test_a_curve_that_still_falls_is_a_warning_unless_the_policy_is_seen_to_work(run, last, warns):
    history = [{"step": 150 * i, "held_out_loss": x} for i, x in enumerate([0.7, 0.3, last])]
    summary = {"history": history, "selected_step": 300, "usual_train_steps": 600}
    assert ("still improving" in str(verdict_of(changed(run, summary | forecast())))) == warns
    assert not verdict_of(changed(run, summary)).warnings


def test_sound_is_said_only_on_evidence_and_a_good_policy_is_not_called_memorised(run):
    overfit = {"held_out_error": 0.3, "training_error": 0.01}
    tried = changed(run, overfit)
    assert verdict_of(tried).is_sound and not remarks(tried, is_sound=True)
    untried = changed(run, overfit | UNTRIED | {"forecast": None, "selected_step": 0})
    verdict = verdict_of(untried)
    assert "never tried" in verdict.headline and not (verdict.is_sound or verdict.warnings)
    assert "more episodes would probably help" in str(remarks(untried, is_sound=False))


@pytest.mark.parametrize("step", [0, 1])
def test_how_the_adversarial_phase_went_is_a_remark_and_no_warning(run, step):
    curves = [{"step": x, "distance": 0.1, "expert_accuracy": 0.5 + step / 2} for x in (0, 1)]
    record = changed(run, {"selected_step": step}, curves, settings={"PPOAgent.bc_steps": "5000"})
    (remark,) = remarks(record, is_sound=True)
    assert ("added nothing", "is saturated")[step] in remark and not verdict_of(record).warnings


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
    source = EnvSource("benchmarks.tasks.recall:Recall-v0")
    policy = FunctionPolicy(lambda step: np.zeros(len(step.step_type), int))
    with VideoRecorder(tmp_path / "a.gif", source, policy, [0], 2) as recorder:
        assert "render_mode" in recorder.wait() and not list(tmp_path.iterdir())


def test_a_conversion_that_acts_otherwise_is_not_written(run, command, monkeypatch):
    make, runner = portable.KINDS["tflite"]

    def flipped(model):
        return lambda inputs: (x := runner(model)(inputs)) | {"action": 1 - x["action"]}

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
