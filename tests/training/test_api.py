"""`tfgail.train`, `tfgail.load_run` and `tfgail eval --demos`."""

import json
import random

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import restart

import tfgail
from tests import helpers, own_tasks
from tests.helpers import ROOT
from tfgail.agents.experience import without_rewards
from tfgail.data.builtin import builtin_demonstrations

pytestmark = pytest.mark.usefixtures("plain_graphs")


def logs(seed, weights=(1, 0), episodes=30):
    """The action is a weighted sum of the observations."""
    seen = np.random.default_rng(seed).uniform(-1, 1, (episodes, 20, 2)).astype(np.float32)
    return tfgail.Demonstrations(
        tfgail.Episode(x, x @ np.float32(weights)[:, None], truncated=True) for x in seen
    )


def word_logs(path, seed, words):
    seen = np.random.default_rng(seed).uniform(-1, 1, 600)
    chosen = np.array(words)[((seen + 1) / 2 * len(words)).astype(int)]
    rows = (f"{i // 20},{x},{word}" for i, (x, word) in enumerate(zip(seen, chosen, strict=True)))
    path.write_text("\n".join(["episode,obs,action", *rows]))
    return path


def test_runs_in_one_process_leave_each_other_and_the_program_alone(tmp_path):
    gin.bind_parameter("tests.own_tasks.Corridor.pay", 7.0)
    before, calls = (gin.config_str(), random.getstate()), []
    first = tfgail.train(
        "bc.gin",
        "tfgail.BCAgent.actor_layers = (8,)",
        demos=logs(0),
        root_dir=tmp_path / "a",
        steps=300,
        callbacks=[lambda *call: calls.append(call)],
    )
    second = tfgail.train(["ppo"], env=own_tasks.Corridor, root_dir=tmp_path / "b", steps=20_000)
    assert (gin.config_str(), random.getstate()) == before
    assert [step for step, _ in calls] == list(range(50, 301, 50))
    assert {"loss", "held_out_error"} <= calls[-1][1].keys()
    assert first.summary == json.loads((tmp_path / "a/summary.json").read_text())
    assert second.summary["return_mean"] == 7

    step = restart(np.float32([0.5, 0]))
    for run in first, tfgail.load_run(tmp_path / "a"):
        action = run.policy.action(step).action
        assert action == pytest.approx([0.5], abs=0.1)
        batch = tf.nest.map_structure(lambda x: tf.constant(x[None]), step)
        assert run.agent.policy.action(batch).action.numpy()[0] == pytest.approx(action, abs=1e-5)
    loaded = tfgail.load_run(tmp_path / "b")
    assert isinstance(loaded.agent, tfgail.PPOAgent)
    assert loaded.policy.action(own_tasks.Corridor().reset()).action == 1


def test_a_gail_run_is_loaded_with_its_discriminator_and_learns_only_from_its_own_expert(tmp_path):
    episodes = builtin_demonstrations("CartPole-v1").episodes
    demos = helpers.save_npz(tmp_path / "d.npz", tfgail.Demonstrations(episodes[:2]))
    settings = {"steps": 1, "final_episodes": 0, "evaluations": 0, "root_dir": tmp_path / "run"}
    bindings = ["tfgail.PPOAgent.bc_steps = 10"]
    run = tfgail.train("gail_ppo", bindings, env="CartPole-v1", demos=demos, **settings)
    frames = helpers.trajectory(
        np.random.default_rng(0).normal(size=(2, 3, 4)), np.ones((2, 3), int)
    )
    found, wanted = (
        x.agent._reward.loss(without_rewards(frames, paired=False)[0], tf.ones([2, 3])).loss
        for x in (tfgail.load_run(run.root_dir), run)
    )
    np.testing.assert_allclose(found, wanted, atol=1e-6)

    helpers.save_npz(demos, tfgail.Demonstrations(episodes[2:4]))
    loaded = tfgail.load_run(run.root_dir).agent
    np.testing.assert_allclose(loaded.rewards(frames), run.agent.rewards(frames), atol=1e-6)
    with pytest.raises(tfgail.UserError, match=r"now holds other steps.*demos="):
        loaded.train(frames)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"stepz": 1}, "Did you mean 'steps'"), ({"callbacks": [1]}, "list of functions")],
)
def test_a_wrong_keyword_is_explained(settings, message):
    with pytest.raises(tfgail.UserError, match=message):
        tfgail.train("bc", **settings)


def test_the_notebook_goes_from_arrays_to_a_served_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads((ROOT / "examples/arrays_to_policy.ipynb").read_text())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert names["error"] < 0.01 and names["action"].numpy().item() == pytest.approx(-0.5, abs=0.1)


def test_eval_compares_numbers_with_new_logs_and_a_constant(command):
    tfgail.train("bc", demos=logs(0), root_dir="run", steps=500)
    doubled = logs(1, (2, 0))  # Half of these actions lie outside the policy's bounds.
    found = json.loads(
        command("eval", "run", "--demos", helpers.save_npz("b.npz", doubled), "--json")
    )
    seen, taken = (
        np.concatenate([getattr(e, x) for e in doubled.episodes])
        for x in ("observations", "actions")
    )
    assert found["action_error"] == pytest.approx(
        np.mean((helpers.served("run", seen) - taken) ** 2)
    )
    assert found["constant_error"] == pytest.approx(taken.var())
    assert "no simulator" in command("eval", "run", "--demos=b.npz", "--env=CartPole-v1", status=2)


def test_words_keep_their_meaning_in_new_logs_and_in_a_continued_run(command, tmp_path):
    first = word_logs(tmp_path / "a.csv", 0, ["left", "right"])
    run = tfgail.train("bc", demos=first, root_dir="run", steps=300)
    more = word_logs(tmp_path / "b.csv", 1, ["left", "left", "right", "brake"])
    (dimension,) = json.loads(command("eval", "run", "--demos", more, "--json"))["dimensions"]
    errors = {each["class"]: each["error"] for each in dimension["classes"]}
    assert errors == pytest.approx({"left": 0, "right": 0, "brake": 1}, abs=0.05)
    assert "brake" in command("eval", "run", "--demos", more)

    continued = tfgail.train("bc", demos=more, init_from=run.root_dir, root_dir="next", steps=600)
    described = json.loads((continued.root_dir / "policy/tfgail.json").read_text())
    assert described["action_names"] == ["left", "right", "brake"]
    assert continued.summary["history"][0]["held_out_error"] < 0.4
    assert continued.summary["held_out_error"] < 0.1


@pytest.mark.parametrize(
    ("preset", "bindings", "is_copied"),
    [
        ("bc", [], True),
        (
            "sequence",
            [
                "tfgail.RoboticsTransformer.width = 16",
                "tfgail.SequenceAgent.time_sequence_length = 2",
            ],
            True,
        ),
        ("flow", ["tfgail.FlowAgent.width = 16"], True),
        ("bc", ["tfgail.BCAgent.mixture_components = 3"], False),
    ],
)
def test_init_from_continues_offline(tmp_path, caplog, preset, bindings, is_copied):
    settings = {"evaluations": 1, "contest": False}
    old, new = (logs(i, (0.5, -0.5)) for i in (0, 1))
    first = tfgail.train(
        preset, bindings * is_copied, demos=old, root_dir=tmp_path / "a", steps=200, **settings
    )
    settings |= {"steps": 1, "init_from": first.root_dir}
    second = tfgail.train(preset, bindings, demos=[old, new], root_dir=tmp_path / "b", **settings)
    untrained, trained = (entry["held_out_error"] for entry in first.summary["history"])
    assert second.summary["history"][0]["held_out_error"] < min(2 * trained + 0.002, untrained / 2)
    assert "another kind of network" not in caplog.text or not is_copied
