"""What the first release stored opens whole, and behaves as it did then."""

import json
import logging
import socket
from pathlib import Path

import numpy as np
import pinned_runs
import pinned_tasks
import pytest
from pinned_pipelines import PIPELINES, Pipeline
from pinned_runs import FIRST_RUNS as RUNS
from pinned_runs import LAYERS, env_id

import tfgail
from tests.helpers import assert_equal

pytestmark = pytest.mark.usefixtures("plain_graphs")

# The same weights give the same outputs up to rounding, and a few updates magnify rounding.
SAME_WEIGHTS, SAME_UPDATES = 1e-4, 2e-3


def assert_matches(found, wanted, tolerance, where=""):
    """Compares all that the release recorded. The present code may report more."""
    if isinstance(wanted, dict):
        for key in wanted:
            assert_matches(found[key], wanted[key], tolerance, f"{where}/{key}")
    elif np.asarray(wanted).dtype.kind == "i":
        np.testing.assert_array_equal(found, wanted, where)
    else:
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=where)


def mean_error(found, wanted):
    """Returns the squared error as a fraction of the variance: 1 for a constant action."""
    found, wanted = (np.reshape(x["action"], (40, -1)) for x in (found, wanted))
    return np.square(found - wanted).mean() / wanted.var(0).mean()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_exports_the_same_policy_from_its_stored_candidates(
    name, behaviour, command, monkeypatch
):
    released = behaviour["runs"][name]
    if RUNS[name].interrupt_after:  # It has yet to pick one, which is left to today's selection.
        # Its last step has yet to be evaluated too, and must displace no stored candidate.
        monkeypatch.setattr("tfgail.evaluation.selection.NUM_CANDIDATES", 4)
        path = Path("runs", name, "summary.json")
        picked = {"finished": True, "selected_step": released["reopened"]["selected_step"]}
        path.write_text(json.dumps(json.loads(path.read_text()) | picked))
    assert_matches(pinned_runs.reopen(command, name, "--trust"), released["reopened"], SAME_WEIGHTS)


@pytest.mark.parametrize("name", ["bc", "state_only", "gail_td3", "rt1"])
def test_its_own_command_finds_a_run_unchanged_whatever_its_presets_are_now(
    name, behaviour, command, caplog
):
    command("train", *pinned_runs.training_flags(name))
    assert "is already finished" in caplog.text


@pytest.mark.parametrize("name", RUNS)
def test_a_run_trains_on_from_its_checkpoint(name, behaviour, command):
    found, wanted = (
        pinned_runs.extend(command, name, "--trust"),
        behaviour["runs"][name]["extended"],
    )
    if not wanted["env_steps"]:  # Offline, the batches depend on the seed alone.
        assert_matches(found, wanted, SAME_UPDATES)
        return
    before = behaviour["runs"][name]["stored"]
    assert found["env_steps"] > before["env_steps"] and found["train_steps"] > before["train_steps"]
    # Exploration and Reverb's sampling differ, so the policy is only near the release's.
    if RUNS[name].task == "grid":
        assert np.equal(found["policy"]["action"], wanted["policy"]["action"]).mean() > 0.7
    else:
        assert mean_error(found["policy"], wanted["policy"]) < 0.3


@pytest.mark.parametrize(
    ("name", "preset", "agent", "settings"),
    [
        *(
            (name, "bc", "BCAgent", {})
            for name in ("gail_ppo", "reinforce", "bc_dict", "bc_images")
        ),
        ("bc_mixture", "bc", "BCAgent", {"mixture_components": 3}),
        ("recurrent_ppo", "bc", "BCAgent", {"memory_size": 12, "sequence_length": 4}),
        ("bc", "ppo", "PPOAgent", {}),
        ("gail_dqn", "dqn", "DQNAgent", {}),
        ("gail_td3", "ddpg", "DDPGAgent", {}),
        ("gail_sac", "sac", "SACAgent", {}),
    ],
)
def test_init_from_copies_a_runs_weights(name, preset, agent, settings, behaviour, command):
    layers = "q_layers" if agent == "DQNAgent" else "actor_layers"
    settings = settings | {layers: LAYERS, "learning_rate": 0.0}
    found = started_from(command, name, preset, {f"{agent}.{k}": x for k, x in settings.items()})
    assert_matches(found, behaviour["runs"][name]["stored"]["policy"], SAME_WEIGHTS)


def test_init_from_clones_another_kind_of_network(behaviour, command):
    found = started_from(command, "sequence", "bc", {"BCAgent.learning_rate": 0.0})
    assert mean_error(found, behaviour["runs"]["bc"]["stored"]["policy"]) < 0.3


def started_from(command, name, preset, settings):
    """Returns the outputs of a new run that starts from the stored one and takes one step."""
    task, settings = RUNS[name].task, settings | {"train.evaluations": 0, "train.final_episodes": 0}
    if preset == "bc":
        settings["train.demos"] = f"recordings/{task}"
    flags = [f"--gin_param=tfgail.{key} = {value!r}" for key, value in settings.items()]
    flags += [f"--gin_file={preset}.gin", f"--env={env_id(task)}", "--steps=1", "--root_dir=new"]
    command("train", f"--init_from=runs/{name}", *flags)
    return pinned_runs.outputs("new/policy", task)


@pytest.mark.parametrize("name", ["bc_memory", "bc_dict", "rt1"])
def test_eval_measures_what_the_run_did(name, behaviour, command):
    summary = json.loads(Path("runs", name, "summary.json").read_text())
    first_seed = np.random.default_rng([0, 4, 0]).integers(2**30)  # That of the run's own episodes
    flags = ["--json", "--episodes=2", f"--seed={first_seed}"]
    found = json.loads(command("eval", f"runs/{name}", *flags))
    for key in ("return_mean", "return_std", "length_mean"):
        assert found[key] == pytest.approx(summary[key], abs=1e-3)


def test_runs_are_reported_and_converted(behaviour, command):
    said = command("report", *(f"runs/{name}" for name in RUNS))
    assert all(f"runs/{name} " in said for name in RUNS)
    Path("runs/airl/report.html").unlink()
    command("report", "runs/airl")
    assert "observation[2]" in Path("runs/airl/report.html").read_text()
    assert "100.0% of its results" in command("export", "runs/gail_sac", "--format=tflite")


def test_an_export_serves_as_an_expert(behaviour, command):
    command("demos", "record", "new", f"--env={env_id('grid')}", "--expert=export", "--seed=1000")
    actions = [episode.actions[0] for episode in tfgail.load_demonstrations("new").episodes]
    assert actions == behaviour["pipelines"]["gail_stock_dqn"]["stored"]["actions"][:10]


@pytest.mark.parametrize("task", ["reach", "nested", "signs"])
def test_a_recording_holds_its_episodes_and_takes_more(task, behaviour, command):
    flags = [f"--env={env_id(task)}", f"--expert=pinned_tasks:{task}"]
    command("demos", "record", "new", *flags, "--episodes=21")
    command("demos", "record", f"recordings/{task}", *flags, "--episodes=1")
    # The task's norms are rounded differently on other processors.
    assert_equal(*map(tfgail.load_demonstrations, (f"recordings/{task}", "new")), tolerance=1e-6)


def test_a_converted_file_holds_its_episodes(behaviour):
    converted = tfgail.load_demonstrations("converted.npz")
    assert_equal(converted, tfgail.load_demonstrations("recordings/reach"))
    episode = converted.episodes[0]
    np.testing.assert_allclose(episode.actions[0], pinned_tasks.reach(episode.observations[0]))


def test_a_server_keeps_its_replay(behaviour, command, caplog):
    caplog.set_level(logging.INFO, "tfgail")
    with socket.create_server(("localhost", 0)) as free:
        port = free.getsockname()[1]
    flags = [*pinned_runs.training_flags("gail_td3"), "--gin_param=tfgail.train.wait_seconds = 1"]
    said = command("server", *flags, "--root_dir=distributed", f"--port={port}", status=2)
    assert "Gave up waiting for the learner" in said and "with 9 rounds" in caplog.text


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipelines_checkpoint_restores_the_agent_and_its_optimisers(name, behaviour):
    released, pipeline = behaviour["pipelines"][name], Pipeline(name)
    assert not np.allclose(pipeline.actions(), released["stored"]["actions"], atol=SAME_UPDATES)
    pipeline.checkpointer().initialize_or_restore()
    assert_matches(pipeline.behaviour(), released["stored"], SAME_WEIGHTS)
    assert_matches(pipeline.continued(), released["continued"], SAME_UPDATES)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_checkpoint_of_the_policy_alone_restores_it(name, behaviour):
    pipeline = Pipeline(name)
    pipeline.policy_checkpointer().initialize_or_restore()
    wanted = behaviour["pipelines"][name]["stored"]["actions"]
    assert_matches(pipeline.actions(), wanted, SAME_WEIGHTS)
