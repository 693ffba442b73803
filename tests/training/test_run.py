import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import helpers
from tests.helpers import run_job, served
from tfgail import Demonstrations, Episode, UserError
from tfgail.api import prepare_run
from tfgail.data.builtin import builtin_demonstrations, record
from tfgail.export.served import ServedPolicy
from tfgail.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("plain_graphs")

SCRATCH = "gail_ppo.gin from_scratch.gin"
SMALL = ("tfgail.RolloutFeed.rollout_steps = 16", "tfgail.train.evaluations = 2")


def exported_weights(folder):
    return [variable.numpy() for variable in ServedPolicy(folder).variables]


def test_gail_from_scratch_learns_to_balance(tmp_path):
    summary = run_job(SCRATCH, tmp_path, steps=120_000, final_episodes=10)
    assert summary["selected_step"] > 0
    assert summary["return_mean"] >= 475


def test_gail_follows_the_expert_and_not_the_task(tmp_path):
    left = record("CartPole-v1", lambda _: 0, 20)
    demos = helpers.save_npz(tmp_path / "left.npz", left)
    summary = run_job(SCRATCH, tmp_path, env="CartPole-v1", demos=demos, steps=40_000)
    assert summary["length_mean"] < 15 and summary["expert_return"] is None
    states = np.concatenate([episode.observations[:-1] for episode in left.episodes])
    assert served(tmp_path / "policy", states).mean() < 0.05


def test_a_whole_run_ignores_the_environments_reward(tmp_path):
    """Door's reward is unseeded noise, so only a run that never uses it can repeat."""
    demos = helpers.save_npz(tmp_path / "d.npz", record("Door-v0", lambda o: int(o[0] > 0.7), 20))
    first, second = (
        run_job(SCRATCH, tmp_path / name, *SMALL, env="Door-v0", demos=demos, steps=2000)
        for name in "ab"
    )
    assert first["return_mean"] != second["return_mean"]
    assert first["selected_step"] == second["selected_step"] > 0
    assert helpers.same(exported_weights(tmp_path / "a"), exported_weights(tmp_path / "b"))


def test_bc_needs_no_environment_and_stops_early(tmp_path):
    noise = helpers.save_npz(
        tmp_path / "noise.npz", helpers.random_demonstrations(10, truncated=True)
    )
    summary = run_job("bc.gin", tmp_path, demos=noise)
    assert summary["stopped_early"] and summary["train_steps"] < 5000
    assert (summary["env_steps"], summary["return_mean"]) == (0, None)
    best = min(summary["history"], key=lambda entry: entry["held_out_loss"])
    assert (summary["selected_step"], summary["held_out_error"]) == (
        best["step"],
        best["held_out_error"],
    )


def test_bc_clones_the_built_in_pendulum(tmp_path):
    summary = run_job("bc.gin", tmp_path, env="Pendulum-v1", steps=3000)
    assert summary["return_mean"] > -200
    assert summary["expert_return"] == builtin_demonstrations("Pendulum-v1").return_mean


def test_ppo_learns_on_dict_observations(tmp_path):
    summary = run_job(
        "ppo.gin",
        tmp_path,
        *SMALL,
        "tfgail.PPOAgent.discount_factor = 0",
        env="Mixed-v0",
        steps=8000,
    )
    assert summary["selected_by"] == "return" and summary["return_mean"] > 9


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a rün"
    run_job("ppo.gin", folder, *SMALL, steps=1000, final_episodes=2)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_the_run_folder(finished):
    summary = json.loads((finished / "summary.json").read_text())
    assert summary["format_version"] == 1 and summary["finished"] and summary["wall_seconds"] > 0
    assert 1000 <= summary["env_steps"] < 1000 + 16 * 16
    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert {"eval/return", "train/loss", "train/kl"} <= set(events.Tags()["scalars"])


def test_the_operative_config_repeats_the_run(finished, tmp_path):
    run_job_from = prepare_run(
        [str(finished / "operative_config.gin")], [], {"root_dir": str(tmp_path)}
    )
    run_job_from.execute()
    assert helpers.same(exported_weights(finished), exported_weights(tmp_path))


def test_a_finished_run_is_kept_and_more_steps_extend_it(run):
    before = (run / "summary.json").read_text()
    first = run_job("ppo.gin", run, *SMALL, steps=1000)
    assert (run / "summary.json").read_text() == before
    rounds = []
    second = run_job("ppo.gin", run, *SMALL, hooks=[rounds.append], steps=2000, final_episodes=2)
    assert second["train_steps"] == first["train_steps"] + len(rounds) <= 2 * first["train_steps"]
    assert second["history"][: len(first["history"])] == first["history"]
    assert second["env_steps"] >= 2000


def test_a_run_that_settled_is_kept_and_more_steps_carry_it_to_their_end(tmp_path):
    def run(steps):
        settings = {"settle_steps": 400, "final_episodes": 0, "env": "Door-v0"}
        small = ("tfgail.RolloutFeed.rollout_steps = 10", "tfgail.PPOAgent.bc_steps = 200")
        return run_job("gail_ppo", tmp_path / "run", *small, demos=demos, steps=steps, **settings)

    seen = np.random.default_rng(0).uniform(-1, 1, (20, 20, 2))
    waits = Demonstrations(Episode(each, np.zeros(20, int), truncated=True) for each in seen)
    demos = helpers.save_npz(tmp_path / "waits.npz", waits)
    first = run(2000)
    assert first["stopped_early"] and first["env_steps"] < 1000
    assert run(2000) == first
    longer = run(2001)
    assert not longer["stopped_early"] and longer["env_steps"] >= 2001


def test_other_settings_are_refused_with_the_difference(run):
    with pytest.raises(UserError, match=r"(?s)num_epochs: 10 then, 3 now.*seed: 0 then, 1 now"):
        run_job("ppo.gin", run, *SMALL, "tfgail.PPOAgent.num_epochs = 3", seed=1)


def test_a_live_folder_is_refused(tmp_path):
    with RunFolder(tmp_path).claim(), pytest.raises(UserError, match="Another run"):
        run_job("ppo.gin", tmp_path)


def test_changes_can_be_allowed_unless_the_networks_differ(run, caplog):
    other = (*SMALL, "tfgail.PPOAgent.num_epochs = 3")
    with pytest.raises(UserError, match="do not fit these settings"):
        layers = "tfgail.PPOAgent.actor_layers = (8,)"
        run_job("ppo.gin", run, *SMALL, layers, allow_changes=True, steps=1300)
    # A default that is spelt out is no change, and the refused attempt has left no trace.
    run_job("ppo.gin", run, *SMALL, "tfgail.PPOAgent.lambda_value = 0.95", steps=1000)
    summary = run_job("ppo.gin", run, *other, allow_changes=True, steps=1300, final_episodes=0)
    assert summary["env_steps"] >= 1300 and "num_epochs: 10 then, 3 now" in caplog.text


def test_a_diverged_run_exports_nothing(tmp_path):
    with pytest.raises(UserError, match="NaN or infinite"):
        run_job(
            "ppo.gin", tmp_path, *SMALL, "tfgail.PPOAgent.value_learning_rate = 1e38", steps=2000
        )
    assert not (tmp_path / "policy").exists()


@pytest.mark.parametrize(
    ("files", "binding", "flags", "message"),
    [
        ("gail.gin", "", {}, "presets: a2c.gin"),
        ("from_scratch.gin", "", {}, "an overlay"),
        ("ppo.gin", "tfgail.PPOAgent.learnin_rate = 1", {}, "Did you mean 'learning_rate'"),
        ("ppo.gin", "tfgail.PpoAgnet.num_epochs = 1", {}, "Did you mean 'tfgail.PPOAgent'"),
        ("ppo.gin", "tfgail.train.feed = @tfgail.ReplayFed", {}, "mean 'tfgail.ReplayFeed'"),
        ("ppo.gin", "tfgail.train.sead = 1", {}, "Did you mean 'seed'"),
        ("sequence.gin", "tfgail.SequenceAgent.lerning_rate = 1", {}, "mean 'learning_rate'"),
        (
            "ppo.gin",
            "tfgail.train.agent = @actor/tfgail.PPOAgent\nactr/tfgail.PPOAgent.num_epochs = 1",
            {},
            "scope 'actr'.*Did you mean 'actor'",
        ),
        ("bc.gin", "", {"first": 1, "best": 1}, "not several"),
        ("ppo.gin", "tfgail.train.env = Hopper-v4", {}, "text needs quotes"),
        ("ppo.gin", "tfgail.PPOAgent.num_epochs = 0", {}, r"num_epochs must be .* not 0\.$"),
        ("sac.gin", "", {"env": "CartPole-v1"}, "continuous actions"),
        ("dqn.gin", "", {"env": "Pendulum-v1"}, "one discrete action"),
        ("dagger.gin", "", {"env": "Acrobot-v1"}, "--expert"),
        ("dagger.gin", "", {"expert": "nowhere:act"}, "Cannot load the expert"),
        ("ppo.gin", "", {"init_from": "nowhere"}, "neither a finished run"),
        ("ppo.gin", "", {"steps": 0}, "steps must be"),
        ("gail_ppo.gin", "tfgail.train.generator = None", {}, "needs a generator"),
        ("gail_ppo.gin", "", {"env": "Acrobot-v1"}, "--demos"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, files, binding, flags, message):
    with pytest.raises(UserError, match=message):
        run_job(files, tmp_path / "run", binding, **flags)
    assert not (tmp_path / "run").exists()
