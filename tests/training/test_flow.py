"""flow.gin and the flow head, on script-generated data that has two modes."""

import functools
import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

import tfgail
from tests.helpers import run_job
from tests.training import test_sequence_presets  # noqa: F401  It registers Point-v0.
from tfgail.agents.cloning import flow_sizes
from tfgail.data import frame_cache
from tfgail.data.recording import one_episode
from tfgail.export import portable
from tfgail.export.example_inputs import ExampleInputs
from tfgail.export.served import ServedPolicy
from tfgail.networks.backbones.keypoints import spatial_softmax
from tfgail.networks.resnet import ResNet
from tfgail.policies.acting_policy import acting_policy

SMALL = ("tfgail.FlowAgent.width = 48", "tfgail.FlowAgent.blocks = 2")


class Fork(gymnasium.Env):
    """The action is the next position. A wall blocks the middle, so the mean of two paths fails."""

    observation_space = action_space = spaces.Box(-2, 2, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal([-1, 0], [0.03, 0.0]).astype(np.float32)
        return self.position, {}

    def step(self, action):
        self.position = np.float32(action)
        hit = abs(self.position[0]) < 0.2 and abs(self.position[1]) < 0.4
        success = bool(self.position[0] > 0.9)
        return self.position, float(success), hit or success, False, {"success": success}


gymnasium.register("Fork-v0", Fork, max_episode_steps=80)


def detours():
    def script(env):
        side = env.np_random.choice([-1, 1])
        return lambda x: np.float32([x[0] + 0.05, 0.8 * side * max(1 - (x[0] / 0.7) ** 2, 0)])

    return tfgail.Demonstrations(
        one_episode(gymnasium.make("Fork-v0"), script, i) for i in range(60)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    run_job("flow", folder, *SMALL, env="Fork-v0", demos=detours(), steps=1500, evaluations=2)
    return folder


@pytest.mark.xdist_group("flow")
def test_it_goes_round_one_side_and_its_samples_take_both(run):
    summary, policy = tfgail.load_run(run).summary, ServedPolicy(run)
    assert summary["success_rate"] > 0.9
    assert summary["held_out_energy_score"] < summary["history"][0]["held_out_energy_score"] / 2
    assert "Predicted and recorded chunks" in (run / "report.html").read_text()
    state = policy.signatures["initial_state"](batch_size=tf.constant(200))
    state["action"] = tf.tile([[-1.0, 0.0]], [200, 1])
    for time in range(20):
        given = {"is_first": tf.fill([200], time == 0), "seed": tf.constant(time)}
        outputs = policy.signatures["sample"](observation=state.pop("action"), **given, **state)
        state = {name: outputs[name] for name in ("action", *state)}
    sides = state["action"].numpy()[:, 1]
    assert (
        min((sides > 0.5).mean(), (sides < -0.5).mean()) > 0.25 and (abs(sides) > 0.5).mean() > 0.85
    )


@pytest.mark.xdist_group("flow")
@pytest.mark.parametrize("kind", ["saved_model", *portable.KINDS])
def test_every_format_plays_the_plan_with_the_options_of_its_export(run, command, tmp_path, kind):
    options = "--speed=2", "--delay=1", "--chunk_steps=2", "--blend=0"
    command("export", run, f"--format={kind}", "--output=out", *options)
    if kind == "saved_model":
        act = portable.saved_runner(ServedPolicy("out"))
    else:
        act = portable.KINDS[kind][1]((tmp_path / "out").read_bytes())
    described = json.loads(
        (tmp_path / ("out/tfgail.json" if kind == "saved_model" else "out.json")).read_text()
    )
    assert (
        described["queue"]["speed"] == 2
        and ServedPolicy(run).full_description["queue"]["speed"] == 1
    )
    policy = ServedPolicy(run)
    state = ExampleInputs(policy.path, policy.signatures).initial_state(1)
    inputs = {"observation": np.float32([[-0.8, 0]]), "is_first": np.array([False])}
    plan = portable.saved_runner(policy, "predict_chunk")(inputs | state)["action"]
    for index in (3, 5):
        outputs = act(inputs | state)
        np.testing.assert_allclose(outputs["action"], plan[:, index], atol=1e-4)
        state = {name: outputs.get(f"next_{name}", outputs.get(name)) for name in state}
        inputs["observation"] += 1  # A queued action does not depend on it.


@pytest.mark.parametrize("agent", ["FlowAgent", "SequenceAgent"])
def test_a_plan_from_angles_and_a_camera_converts_to_onnx(tmp_path, agent):
    random, angle = np.random.default_rng(0), np.arange(40) / 3 % (2 * np.pi)
    observations = {
        "camera": random.integers(0, 256, (40, 32, 32, 3), np.uint8),
        "state": np.float32(np.stack([angle, random.normal(size=40)], 1)),
    }
    actions = {"arm": np.float32(np.sin(angle)), "grip": np.int32(angle > 3)}
    demonstrations = tfgail.Demonstrations([tfgail.Episode(observations, actions)])
    spec = {key: tf.TensorSpec(x.shape[1:], x.dtype) for key, x in observations.items()}
    action_spec = {key: BoundedTensorSpec((), x.dtype, -1, 1) for key, x in actions.items()}
    sizes = {"chunk_size": 4, "width": 8, "blocks": 1, "integration_steps": 1}
    head, flow = functools.partial(tfgail.FlowHead, **sizes), sizes | {"history": 2, "angles": [0]}
    network = functools.partial(tfgail.RoboticsTransformer, width=8, layers=1, head=head)
    make = getattr(tfgail, agent)
    settings = flow if agent == "FlowAgent" else {"actor_network": network}
    agent = make(ts.time_step_spec(spec), action_spec, demonstrations=demonstrations, **settings)
    for variable in agent.policy.trainable_variables:
        variable.assign_add(0.1 * tf.random.normal(variable.shape))
    tfgail.export_policy(agent.policy, tmp_path / "policy")
    assert portable.convert(tmp_path / "policy", "onnx", tmp_path / "policy.onnx") > 0.99


@pytest.mark.parametrize("agent", ["BCAgent", "SequenceAgent"])
def test_the_head_keeps_the_modes_apart_in_other_agents(agent):
    """The action is -1 or 1 at random, and a gripper goes with its sign."""
    random = np.random.default_rng(0)
    signs = random.choice([-1, 1], (200, 1)).repeat(2, 1)
    demonstrations = tfgail.Demonstrations(
        tfgail.Episode(np.zeros((2, 1)), {"arm": np.float32(x), "grip": (x + 1) // 2})
        for x in signs
    )
    action_spec = {
        "arm": BoundedTensorSpec((), tf.float32, -2, 2),
        "grip": BoundedTensorSpec((), tf.int32, 0, 1),
    }
    head = functools.partial(tfgail.FlowHead, chunk_size=2, width=32, blocks=1, context_size=4)
    settings = {"head": head}
    if agent == "SequenceAgent":
        network = functools.partial(tfgail.RoboticsTransformer, width=8, layers=1, head=head)
        settings = {"actor_network": network, "time_sequence_length": 1}
    specs = ts.time_step_spec(tf.TensorSpec([1])), action_spec
    agent = getattr(tfgail, agent)(
        *specs, demonstrations=demonstrations, learning_rate=0.01, **settings
    )
    update = tf.function(agent.train, autograph=False)
    for batch in demonstrations.as_dataset(128, 2, seed=0).take(500):
        update(batch)
    step, state = ts.restart(tf.zeros([400, 1]), 400), agent.policy.get_initial_state(400)
    action, _ = acting_policy(agent.policy).sample(step, state, tf.constant([1, 2]))
    arm, grip = action["arm"].numpy(), action["grip"].numpy()
    assert np.mean(abs(abs(arm) - 1) < 0.3) > 0.9 and 0.3 < np.mean(arm > 0) < 0.7
    assert np.mean(grip == (arm > 0)) > 0.97 and agent.loss(batch).extra.energy_score < 0.6


def test_it_reads_a_camera_and_an_instruction_and_gives_dict_actions(tmp_path):
    env = gymnasium.make("Point-v0")
    demos = tfgail.Demonstrations(
        one_episode(env, lambda env: lambda _: env.unwrapped.right, seed) for seed in range(200)
    )
    run_job(
        "flow", tmp_path, *SMALL, "tfgail.FlowAgent.learning_rate = 5e-3", demos=demos, steps=400
    )
    policy, errors = tfgail.load_run(tmp_path).policy, []
    for seed in range(1000, 1020):
        action, right = (
            policy.action(ts.restart(env.reset(seed=seed)[0])).action,
            env.unwrapped.right,
        )
        errors.append([abs(action[key] - right[key]).item() for key in right])
    assert np.max(errors) < 0.1


def test_sizes_and_angles_come_from_the_data():
    def sizes(demonstrations, **given):
        return flow_sizes.sizes_for(demonstrations, tf.TensorSpec([2]), **{"masked": False} | given)

    random = np.random.default_rng(0)
    jerky = tfgail.Demonstrations([tfgail.Episode(*random.normal(size=(2, 500, 2)))])
    assert sizes(jerky).chunk_size == sizes(detours(), masked=True).chunk_size == 1
    assert sizes(detours()).chunk_size >= 8
    many = [tfgail.Demonstrations(list(jerky.episodes) * n) for n in (1, 12, 200)]
    assert [sizes(x).weight_decay for x in many] == [3.0, 1.0, 0.1]
    # Changes that last a few steps, as a person's do, beside the same changes chosen by the state.
    intent = np.repeat(random.normal(size=(100, 2)), 5, 0)
    people, machine = ([tfgail.Episode(x, intent)] for x in (random.normal(size=(500, 2)), intent))
    assert [sizes(tfgail.Demonstrations(x)).chunk_size for x in (people, machine)] == [16, 1]
    states = random.normal(size=(500, 2))
    exact, either = (np.tanh(states) * x for x in (1, random.choice([-1, 1], (500, 1))))
    experts = [tfgail.Demonstrations([tfgail.Episode(states, x)]) for x in (exact, either)]
    assert [sizes(x).generative for x in experts] == [False, True]
    assert sizes(detours()).fine_detail and not sizes(tfgail.Demonstrations(people)).fine_detail


def test_a_keypoint_is_where_its_map_peaks():
    logits = np.zeros((1, 5, 3, 2), np.float32)
    logits[0, 4, 0, 0] = logits[0, 1, 1, 1] = 50
    np.testing.assert_allclose(
        spatial_softmax(tf.constant(logits)), [[[1, -1], [-0.5, 0]]], atol=1e-6
    )


def write_resnet(folder):
    """Writes a ResNet with one block to a stage, and returns its weights."""
    safetensors = pytest.importorskip("safetensors.numpy")
    random, weights = np.random.default_rng(0), {}

    def add(name, norm, inputs, side):
        weights[f"{name}.weight"] = random.normal(0, 1 / side, (4, inputs, side, side))
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.2, 1, 4)

    add("conv1", "bn1", 3, 7)
    for block in ("layer1.0", "layer2.0", "layer3.0"):
        add(f"{block}.conv1", f"{block}.bn1", 4, 3)
        add(f"{block}.conv2", f"{block}.bn2", 4, 3)
        if block != "layer1.0":
            add(f"{block}.downsample.0", f"{block}.downsample.1", 4, 1)
    folder.mkdir()
    safetensors.save_file(weights, folder / "model.safetensors")
    return weights


def test_a_resnet_computes_what_its_definition_says(tmp_path):
    weights, pixels = write_resnet(tmp_path / "net"), np.random.default_rng(1).random((40, 36, 3))

    def patches(x, side, stride):
        padded = np.pad(x, [(side // 2,) * 2] * 2 + [(0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))[
            ::stride, ::stride
        ]

    def layer(x, name, norm, stride):
        kernel = weights[f"{name}.weight"]
        y = np.einsum("yxchw,ochw->yxo", patches(x, kernel.shape[-1], stride), kernel)
        y = (y - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = layer((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), "conv1", "bn1", 2)
    x = patches(x.clip(0), 3, 2).max((3, 4))
    for block, stride in (("layer1.0", 1), ("layer2.0", 2), ("layer3.0", 2)):
        y = layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        if stride > 1:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2", 1)).clip(0)
    found = ResNet(str(tmp_path / "net"), trainable=False)(tf.constant(pixels[None], tf.float32))
    np.testing.assert_allclose(found[0], x, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_pretrained_encoder_is_frozen_and_read_once_or_else_tuned(tmp_path, tuned):
    write_resnet(tmp_path / "net")
    frames = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    demonstrations = tfgail.Demonstrations([tfgail.Episode(frames, np.float32([[-1], [1]] * 3))])
    agent = tfgail.FlowAgent(
        ts.time_step_spec(tf.TensorSpec([32, 32, 3], tf.uint8)),
        BoundedTensorSpec([1], tf.float32, -1, 1),
        demonstrations=demonstrations,
        image_encoder=str(tmp_path / "net"),
        tune_image_encoder=tuned,
        width=8,
    )
    examples = frame_cache.reduced(demonstrations, agent.traits.cameras)
    assert (examples is demonstrations) == tuned
    raw, served = (next(iter(x.as_dataset(4, 2, seed=0))) for x in (demonstrations, examples))
    (stem,) = (x for x in agent.policy.variables() if x.shape[:1] == [7])
    before = stem.numpy()
    for _ in range(3):
        agent.train(served)
    assert (stem.numpy() != before).any() == tuned
    assert agent.loss(raw).loss.numpy() == pytest.approx(agent.loss(served).loss.numpy(), rel=0.01)


def test_a_plan_of_changes_is_not_played_at_another_speed(tmp_path):
    changes = np.repeat(np.random.default_rng(0).normal(size=(20, 2)), 10, 0)
    demos = tfgail.Demonstrations([tfgail.Episode(changes.cumsum(0) - changes, changes)])
    faster = "tfgail.FlowAgent.chunk_size = 8", "tfgail.FlowAgent.speed = 2"
    with pytest.raises(tfgail.UserError, match="needs actions that are position targets"):
        run_job("flow", tmp_path, *SMALL, *faster, demos=demos, dry_run=True)
    assert not list(tmp_path.glob("checkpoints/step-*"))


def test_a_start_that_is_seen_once_is_not_taken_for_an_intent():
    """A reactive expert spirals in from far away, and then goes round and round."""
    time = np.arange(1000)
    radius = 1 + 2 * np.clip(1 - time / 60, 0, 1)
    states = radius[:, None] * np.c_[np.cos(0.21 * time), np.sin(0.21 * time)]

    def chunk_size(actions, steps=1000):
        episode = tfgail.Episode(states[:steps], actions[:steps])
        return flow_sizes.chunk_size_for(tfgail.Demonstrations([episode]))

    reactive = states * radius[:, None] ** 2
    assert chunk_size(reactive) == chunk_size(reactive, 300) == 1
    assert chunk_size(np.repeat(np.random.default_rng(0).normal(size=(200, 2)), 5, 0)) == 16


def test_noise_goes_by_motion_and_not_by_a_goal_that_jumps():
    random, time = np.random.default_rng(0), np.arange(3000)
    goal = np.repeat(random.normal(size=100), 30)
    columns = {
        "moving": (np.sin(0.05 * time), 0.05 / 2**0.5),
        "goal": (goal, 0),
        "measured goal": (goal + random.normal(0, 0.01, 3000), 0.01 * 2**0.5),
        "read every third step": (np.repeat(np.sin(0.15 * time[:1000]), 3), 0.15 / 6**0.5),
        "fast": (np.sin(time), 0.1),
    }
    changes = np.diff([x for x, _ in columns.values()]).T
    found = flow_sizes.noise_scale(changes, np.ones(len(columns)))
    np.testing.assert_allclose(found, [x for _, x in columns.values()], atol=0.003)
