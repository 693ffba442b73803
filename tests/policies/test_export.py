import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

import tfgail
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC, random_demonstrations, served
from tfgail.export import portable
from tfgail.export.served import ServedPolicy

PLAIN_TENSORFLOW = """
import json, sys
for absent in ("tfgail", "tf_agents", "tensorflow_probability", "gin", "reverb"):
    sys.modules[absent] = None
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
result = model.signatures["serving_default"](observation=tf.constant(json.loads(sys.argv[2])))
print(json.dumps({name: value.numpy().tolist() for name, value in result.items()}))
"""
OBSERVATIONS = np.random.default_rng(0).normal(0, 4, (7, 2)).astype(np.float32)


def scrambled_agent(spec):
    demonstrations = random_demonstrations(continuous=spec is CONTINUOUS)
    agent = tfgail.PPOAgent(STEP_SPEC, spec, demonstrations=demonstrations)
    for variable in agent.policy.trainable_variables:
        variable.assign(tf.random.normal(variable.shape, stddev=0.3))
    return agent


def test_a_sampling_policy_loads_greedy_in_plain_tensorflow(tmp_path):
    agent = scrambled_agent(CONTINUOUS)
    tfgail.export_policy(agent.collect_policy, tmp_path / "p")
    command = [
        sys.executable,
        "-c",
        PLAIN_TENSORFLOW,
        tmp_path / "p",
        json.dumps(OBSERVATIONS.tolist()),
    ]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert result.keys() == {"action", "valid", "novelty"}
    assert result["valid"] == [True] * 7 and result["novelty"] == [0] * 7
    expected = agent.policy.action(ts.restart(OBSERVATIONS, 7)).action
    np.testing.assert_allclose(result["action"], expected, atol=1e-5)
    assert (expected >= CONTINUOUS.minimum).numpy().all() and (
        expected <= CONTINUOUS.maximum
    ).numpy().all()
    assert json.loads((tmp_path / "p" / "tfgail.json").read_text())["format_version"] == 1


@pytest.mark.parametrize("spec", [DISCRETE, CONTINUOUS])
def test_tf_agents_loads_it_and_a_second_export_replaces_it(tmp_path, spec):
    tfgail.export_policy(scrambled_agent(spec).policy, tmp_path / "p")
    agent = scrambled_agent(spec)
    tfgail.export_policy(agent.policy, tmp_path / "p")
    loaded = SavedModelPyTFEagerPolicy(str(tmp_path / "p"), load_specs_from_pbtxt=True)
    expected = agent.policy.action(ts.restart(OBSERVATIONS, 7)).action.numpy()
    found = [loaded.action(ts.restart(observation)).action for observation in OBSERVATIONS]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_the_stock_saver_takes_our_policies(tmp_path):
    agent = scrambled_agent(DISCRETE)
    PolicySaver(agent.policy).save(str(tmp_path))
    step = tf.nest.map_structure(tf.constant, ts.restart(OBSERVATIONS, 7))
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_array_equal(loaded.action(step).action, agent.policy.action(step).action)


def test_a_dict_observation_has_one_input_for_each_key(tmp_path):
    env = tfgail.load_environment("Mixed-v0", num_envs=5, seed=0)
    agent, step = tfgail.PPOAgent(env.time_step_spec(), env.action_spec()), env.reset()
    tfgail.export_policy(agent.policy, tmp_path)
    signature = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    assert set(signature.structured_input_signature[1]) == {"cue", "level", "noise"}
    assert signature.structured_outputs["action"].shape.as_list() == [None, 2]
    found = served(tmp_path, step.observation)
    np.testing.assert_array_equal(found, agent.policy.action(step).action)


def test_a_policy_with_memory_carries_and_resets_its_state(tmp_path):
    network = ActorDistributionRnnNetwork(
        STEP_SPEC.observation,
        CONTINUOUS,
        input_fc_layer_params=(4,),
        lstm_size=(4,),
        output_fc_layer_params=(4,),
    )
    policy = ActorPolicy(STEP_SPEC, CONTINUOUS, network)
    tfgail.export_policy(policy, tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    state, memory = (
        model.signatures["initial_state"](batch_size=tf.constant(7)),
        policy.get_initial_state(7),
    )
    assert sorted(state) == ["state_0", "state_1"]
    for first in (True, False, False, True):
        step = (
            ts.restart(OBSERVATIONS, 7)
            if first
            else ts.restart(OBSERVATIONS, 7)._replace(step_type=np.ones(7, np.int32))
        )
        expected = policy.distribution(tf.nest.map_structure(tf.constant, step), memory)
        memory = expected.state
        state = model.signatures["serving_default"](
            observation=tf.constant(OBSERVATIONS), is_first=tf.fill([7], first), **state
        )
        assert state.pop("valid").numpy().all() and not state.pop("novelty").numpy().any()
        np.testing.assert_allclose(state.pop("action"), expected.action.mode(), atol=1e-5)
        np.testing.assert_allclose(state["state_1"], memory[1], atol=1e-5)


@pytest.mark.parametrize("spec", [CONTINUOUS, BoundedTensorSpec((), tf.int64, 0, 6)])
def test_tflite_and_onnx_take_continuous_actions_and_seven_choices(tmp_path, spec):
    tfgail.export_policy(scrambled_agent(spec).collect_policy, tmp_path / "p")
    for kind in portable.KINDS:
        assert portable.convert(tmp_path / "p", kind, tmp_path / kind) == 1


@pytest.fixture(scope="module")
def wide_export(tmp_path_factory):
    """Its action has 56 numbers, of which the last is always tiny."""
    spec = BoundedTensorSpec([56], tf.float32, 0, [1] * 55 + [1e-4])
    folder = tmp_path_factory.mktemp("export")
    tfgail.export_policy(tfgail.DDPGAgent(STEP_SPEC, spec, actor_layers=(4,)).policy, folder)
    return folder


@pytest.mark.parametrize("index", [7, 55])
def test_a_conversion_with_one_wrong_number_is_refused(wide_export, tmp_path, monkeypatch, index):
    def open_runner(_):
        right = portable.saved_runner(ServedPolicy(wide_export))
        factors = 1 + (np.arange(56) == index)
        return lambda inputs: right(inputs) | {"action": right(inputs)["action"] * factors}

    monkeypatch.setitem(portable.KINDS, "tflite", (lambda *_: b"model", open_runner))
    with pytest.raises(tfgail.UserError, match=rf"action\[{index}\] only"):
        portable.convert(wide_export, "tflite", tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_conversion_replaces_only_an_earlier_one(wide_export, tmp_path):
    model, description = tmp_path / "p.tflite", tmp_path / "p.tflite.json"
    for _ in range(2):
        portable.convert(wide_export, "tflite", model)
    for mine, other in ((model, description), (description, model)):
        mine.write_text('{"mine": 1}')
        for _ in range(2):  # With the other file, and without it
            with pytest.raises(tfgail.UserError, match="not replaced"):
                portable.convert(wide_export, "tflite", model)
            other.unlink(missing_ok=True)
        assert mine.read_text() == '{"mine": 1}'
        mine.unlink()


def test_other_files_are_never_replaced(wide_export, tmp_path):
    other = shutil.copytree(wide_export, tmp_path / "other")
    (other / "tfgail.json").unlink()
    (tmp_path / "thesis.txt").write_text("mine")
    policy, before = scrambled_agent(DISCRETE).policy, sorted(tmp_path.rglob("*"))
    for target in (tmp_path, tmp_path / "thesis.txt", other):
        for write in (
            functools.partial(tfgail.export_policy, policy),
            ServedPolicy(wide_export).save,
        ):
            with pytest.raises(tfgail.UserError, match="not a SavedModel that tfgail"):
                write(target)
    assert (tmp_path / "thesis.txt").read_text() == "mine" and sorted(tmp_path.rglob("*")) == before


def test_what_the_user_put_in_an_export_outlives_it(wide_export, tmp_path):
    folder = shutil.copytree(wide_export, tmp_path / "p")
    mine = [folder / name for name in ("README", "variables/notes", "assets.extra/calibration")]
    leaked = folder / "assets.extra/example_observations.npz"
    for path in (*mine, leaked):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    tfgail.export_policy(scrambled_agent(DISCRETE).policy, folder)
    assert [path.read_text() for path in mine] == ["mine"] * 3 and not leaked.exists()
    assert served(folder, OBSERVATIONS).shape == (7,)
