"""A resumed run applies each change that it accepts, and rebuilds what is damaged."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfgail
from tests import helpers
from tests.helpers import run_job, served
from tests.training.test_api import logs
from tests.training.test_run import exported_weights
from tfgail import UserError
from tfgail.api import prepare_run
from tfgail.core.factories import parameters_of
from tfgail.storage.names import named_variables

pytestmark = pytest.mark.usefixtures("plain_graphs")

QUIET = {"evaluations": 0, "final_episodes": 0}
TINY = ("tfgail.RolloutFeed.rollout_steps = 8", "tfgail.PPOAgent.warmup_rounds = 0")
PPO = "gail_ppo", *TINY, "tfgail.PPOAgent.bc_steps = 10"
POINT = np.float32([[0.5, 0]])


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloned")
    run_job("bc", folder, demos=logs(0), steps=400, evaluations=4)
    return folder


def test_new_demonstrations_replace_the_policy_that_suited_the_old(cloned, tmp_path):
    run = shutil.copytree(cloned, tmp_path / "run")
    settings = {"demos": logs(1, (-1, 0)), "evaluations": 4, "allow_changes": True}
    with pytest.raises(UserError, match="Give a larger --steps"):
        run_job("bc", run, steps=400, **settings)
    assert served(run, POINT) == pytest.approx(0.5, abs=0.1)
    summary = run_job("bc", run, steps=1200, **settings)
    assert served(run, POINT) == pytest.approx(-0.5, abs=0.1) and summary["held_out_error"] < 0.01


def test_new_demonstrations_leave_the_trained_policys_actions_where_they_were(cloned, tmp_path):
    def moved(scale, shift):
        return tfgail.Demonstrations(
            tfgail.Episode(e.observations / 2 + shift, e.actions * scale, truncated=True)
            for e in logs(0).episodes
        )

    run, still = shutil.copytree(cloned, tmp_path / "run"), "tfgail.BCAgent.learning_rate = 1e-12"
    settings = {"steps": 401, "evaluations": 4, "allow_changes": True}
    with pytest.raises(UserError, match=r"beyond the range.*--init_from"):
        run_job("bc", run, still, demos=moved(3, 0), **settings)
    with pytest.raises(UserError, match=r"cannot tell them apart.*--init_from"):
        run_job("bc", run, still, demos=moved(1, 50), **settings)
    run_job("bc", run, still, demos=moved(0.5, 0.4), **settings)
    assert served(run, POINT) == pytest.approx(served(cloned, POINT), abs=0.03)


def test_changed_pixels_are_noticed(tmp_path):
    def saved(value):
        frames = np.full((6, 8, 8, 3), value, np.uint8)
        np.savez(
            tmp_path / "d.npz", obs=frames, actions=np.arange(6) % 2, terminals=np.arange(6) == 5
        )
        return str(tmp_path / "d.npz")

    run_job("bc", tmp_path / "run", demos=saved(0), steps=1, **QUIET)
    with pytest.raises(UserError, match=r"(?s)other settings.*demonstrations: "):
        run_job("bc", tmp_path / "run", demos=saved(9), steps=1, **QUIET)


@pytest.mark.parametrize("damaged", ["policy/saved_model.pb", "summary.json", "report.json"])
def test_a_cut_file_is_written_again_without_more_training(cloned, tmp_path, damaged):
    run = shutil.copytree(cloned, tmp_path / "run")
    (run / damaged).write_bytes((run / damaged).read_bytes()[:40])
    summary = run_job("bc", run, demos=logs(0), steps=400, evaluations=4)
    assert summary["train_steps"] == 400 and "profiles" in json.loads(
        (run / "report.json").read_text()
    )
    assert helpers.same(exported_weights(run), exported_weights(cloned))


def test_commands_on_an_incomplete_summary_say_how_to_rebuild_it(cloned, command):
    run = shutil.copytree(cloned, "run")
    (run_summary := tfgail.load_run(run).root_dir / "summary.json").write_text(
        '{"format_version": 1}'
    )
    assert "rebuilds it" in command("report", run_summary.parent, status=2)


@pytest.fixture(scope="module")
def adversarial(tmp_path_factory):
    """A short run, and the state that it reaches when it is resumed without changes."""
    folder = tmp_path_factory.mktemp("adversarial")
    run_job(PPO[0], folder / "run", *PPO[1:], env="Pendulum-v1", steps=100, **QUIET)
    return folder / "run", resumed(folder / "run", folder / "same", {})


def resumed(source, folder, changes):
    """Returns the variables after one more round. It stops there, since the export takes longer."""

    def stop(_):
        raise StopIteration

    bindings = [*PPO[1:], *(f"tfgail.{name} = {value!r}" for name, value in changes.items())]
    flags = {"env": "Pendulum-v1", "steps": 1000, "allow_changes": True, **QUIET}
    run = prepare_run([PPO[0]], bindings, flags | {"root_dir": shutil.copytree(source, folder)})
    with pytest.raises(StopIteration):
        run.execute([stop])
    return [x.numpy() for x in named_variables(run.components.agent).values()]


@pytest.mark.xdist_group("changes")
@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("PPOAgent.lambda_value", 0.95),
        ("PPOAgent.learning_rate", 1e-5),
        ("PPOAgent.value_learning_rate", 1e-5),
        ("PPOAgent.initial_std", 0.05),
        ("PPOAgent.bc_weight", 5.0),
        ("GAILAgent.discriminator_learning_rate", 1e-5),
    ],
)
def test_an_accepted_change_takes_effect(adversarial, tmp_path, setting, value):
    source, unchanged = adversarial
    is_default = setting.endswith("lambda_value")
    assert (
        helpers.same(resumed(source, tmp_path / "run", {setting: value}), unchanged) == is_default
    )


@pytest.mark.xdist_group("changes")
def test_a_change_that_cannot_take_effect_is_refused(adversarial, tmp_path):
    with pytest.raises(UserError, match=r"bc_steps cannot change.*before the first update"):
        resumed(adversarial[0], tmp_path / "run", {"PPOAgent.bc_steps": 99})


AGENTS = ["PPO", "A2C", "Reinforce", "DQN", "DDPG", "SAC", "BC", "Sequence", "Flow"]


@pytest.mark.parametrize("name", AGENTS)
def test_no_setting_hides_in_a_checkpoint(name):
    """A setting that changes a stored variable's first value would be overwritten on resuming.

    So it must be one that a resumed run sets anew.
    """
    kind, continuous = getattr(tfgail, f"{name}Agent"), name != "DQN"
    specs = helpers.STEP_SPEC, helpers.CONTINUOUS if continuous else helpers.DISCRETE
    demonstrations = helpers.random_demonstrations(continuous=continuous)

    def stored(**settings):
        tf.keras.utils.set_random_seed(0)
        agent = kind(*specs, demonstrations=demonstrations, **settings)
        variables = named_variables(agent)
        reset = {id(x) for each in agent.traits.initial_variables.values() for x in each}
        return {key: x.numpy().tolist() for key, x in variables.items() if id(x) not in reset}

    defaults = {key: x.default for key, x in parameters_of(kind).items()}
    halved = {key: x / 2 for key, x in defaults.items() if isinstance(x, float) and x}
    # DQN computes its epsilon from the settings and the step at each update.
    halved.pop("initial_epsilon", None)
    assert stored(**halved) == stored()


def test_what_would_stop_the_export_stops_the_run_before_training(tmp_path):
    def in_python(x):
        return tf.reshape(tf.numpy_function(np.negative, [x], tf.float32), [-1, 2])

    def agent(time_step_spec, action_spec):
        return tfgail.BCAgent(time_step_spec, action_spec, observation_fn=in_python)

    with pytest.raises(UserError, match="calls Python"):
        run_job("bc", tmp_path, hooks=[pytest.fail], dry_run=True, demos=logs(0), agent=agent)


def test_what_would_stop_the_final_evaluation_stops_the_run_before_training(tmp_path):
    demos = tfgail.Demonstrations([tfgail.Episode(np.ones((9, 2)), np.ones(9, int))])
    with pytest.raises(UserError, match="declares the shape"):
        run_job(
            "bc",
            tmp_path,
            hooks=[pytest.fail],
            dry_run=True,
            demos=demos,
            env="tests.own_tasks:Misshapen",
        )


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("tfgail.train.imitation = True", "hides. Set tfgail.train.imitation = False"),
        (
            "tfgail.train.agent = @tfgail.GAILAgent\ntfgail.train.imitation = True\n"
            "tfgail.train.generator = @tfgail.SequenceAgent",
            "ignores the rewards",
        ),
        ("tfgail.train.agent = @tfgail.BCAgent", "learns from demonstrations"),
        ("tfgail.PPOAgent.head = @tfgail.FlowHead", "has no likelihood"),
    ],
)
def test_what_cannot_learn_from_its_data_is_refused(binding, message):
    with pytest.raises(UserError, match=message):
        prepare_run(["ppo"], [binding], {})
