"""Channels-first, grey and depth images reach every preset's network, and its export."""

import json
from unittest import mock

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts

import tfgail
from tests import helpers
from tfgail.agents.stock import traits_of
from tfgail.api import prepare_run
from tfgail.export import portable
from tfgail.export.exported_tf_policy import ExportedTFPolicy
from tfgail.export.served import ServedPolicy
from tfgail.networks.actor import Actor

pytestmark = pytest.mark.usefixtures("plain_graphs")

SEEN = spaces.Dict(
    colour=spaces.Box(0, 255, (3, 32, 36), np.uint8),
    grey=spaces.Box(0, 255, (32, 36), np.uint8),
    range=spaces.Box(0.3, 4.0, (32, 36), np.float32),
)
BRIEF = [
    *(f"{name}Agent.bc_steps = 0" for name in ("PPO", "A2C", "Reinforce", "DQN", "SAC", "DDPG")),
    *(f"{name}Feed.num_envs = 2" for name in ("Rollout", "Replay", "DAgger")),
    *("RolloutFeed.rollout_steps = 8", "ReplayFeed.warmup_steps = 0", "ReplayFeed.updates = 1"),
    *("ReplayFeed.rollout_steps = 8", "DAggerFeed.rollout_steps = 8", "DAggerFeed.updates = 1"),
    *("RoboticsTransformer.layers = 1", "RoboticsTransformer.image_blocks = 1"),
    *("SequenceAgent.time_sequence_length = 1", "DemonstrationFeed.batch_size = 4"),
    *("FlowAgent.blocks = 1", "FlowAgent.chunk_size = 1", "FlowAgent.history = 1"),
    *("FlowAgent.integration_steps = 1", "FlowAgent.total_steps = 1"),
    *(f"{name}Agent.discriminator_updates = 1" for name in ("GAIL", "AIRL")),
    "GAILAgent.bc_steps = 0",
    *("ReplayFeed.batch_size = 4", "PPOAgent.num_epochs = 1"),
]
# These terms take long to trace, and are the same in every preset, so only gail_ppo keeps them.
BARE = [f"{x}Agent.bc_weight = 0.0" for x in ("PPO", "A2C", "Reinforce", "DQN", "SAC", "DDPG")]
BARE += [f"{x}Agent.gradient_penalty = 0.0" for x in ("GAIL", "AIRL")]
# TF-Agents' own networks take several arrays only with a layer that joins them.
STOCK = ["PPOClipAgent.num_epochs = 1", "PPOClipAgent.normalize_observations = False"] + [
    f"{name}Network.preprocessing_combiner = @Joined()"
    for name in ("Q", "Value", "ActorDistribution")
]
OFFLINE = ("bc", "flow", "rt1", "sequence")
OVERLAYS = {"from_scratch": None, "rt1_paper": None, "state_only": "gail_ppo state_only"}
PRESETS = [OVERLAYS.get(x.stem, x.stem) for x in sorted(helpers.ROOT.glob("gin_configs/*.gin"))]
# Without a simulator, the layouts come from the recording alone.
CASES = [(x, x not in ("flow", "rt1")) for x in PRESETS if x] + [("bc", False)]


@gin.configurable
class Joined(tf.keras.layers.Layer):
    def call(self, arrays):
        return tf.concat(
            [
                tf.reshape(tf.cast(x, "float32"), [-1, x.shape[1:].num_elements()]) / 255
                for x in tf.nest.flatten(arrays)
            ],
            1,
        )


class Noise(gymnasium.Env):
    observation_space = SEEN

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        return SEEN.sample(), {}

    def step(self, action):
        return SEEN.sample(), 1.0, False, False, {}


gymnasium.register("Noise-v0", Noise, max_episode_steps=6)


def expert(observation):
    return np.float32([0.5])


@pytest.mark.parametrize(("preset", "has_env"), CASES)
def test_every_layout_trains_exports_and_evaluates(tmp_path, command, preset, has_env):
    SEEN.seed(0)
    frames = tf.nest.map_structure(lambda *x: np.stack(x), *(SEEN.sample() for _ in range(24)))
    random, is_discrete = np.random.default_rng(0), preset.endswith("dqn")
    np.savez(
        demos := str(tmp_path / "demos.npz"),
        **{f"obs/{key}": x for key, x in frames.items()},
        actions=random.integers(2, size=24) if is_discrete else random.uniform(-1, 1, (24, 1)),
        timeouts=np.arange(24) % 6 == 5,
    )
    flags = {
        "root_dir": str(tmp_path / "run"),
        "steps": 16 if preset not in OFFLINE else 2,
        "evaluations": 0,
        "animation": False,
    }
    if has_env:
        flags |= {"env": "Noise-v0", "env_kwargs": {"discrete": is_discrete}, "final_episodes": 2}
    if preset == "dagger":
        flags["expert"] = expert
    elif preset == "fine_tune":
        start = {
            "root_dir": (first := tmp_path / "first"),
            "demos": demos,
            "final_episodes": 0,
            "steps": 1,
        }
        helpers.run_job("bc", **flags | start)
        flags["init_from"] = str(first)
    elif preset.startswith(("gail", "airl", *OFFLINE)):
        flags["demos"] = demos
    bindings = [f"tfgail.{x}" for x in BRIEF] + STOCK * ("stock" in preset)
    bindings += [f"tfgail.{x}" for x in BARE if not preset.startswith("gail_ppo")]
    run = prepare_run(preset.split(), bindings, flags | {"contest": False})
    with mock.patch("tfgail.training.run.dry_run"):
        summary = run.execute()
    assert summary["train_steps"] > 0 and summary.get("return_mean") == (6 if has_env else None)

    assert (
        not json.loads((tmp_path / "run/report.json").read_text())["profiles"]
        .get("observations", {})
        .get("columns")
    )

    described = json.loads((tmp_path / "run/policy/tfgail.json").read_text())
    kinds = {key: tuple(x.values()) for key, x in described["features"]["observation"].items()}
    assert kinds == {"colour": ("image", "chw"), "grey": ("image", "hw"), "range": ("depth", "hw")}
    policy = run.components.agent.policy
    actors = [x for x in policy.submodules if isinstance(x, Actor)]
    assert actors or "stock" in preset
    for actor in actors:
        assert len(actor.encoder.image_sizes) == 3 and not actor.encoder.jit_compile
        if len(tf.nest.flatten(actor.preprocessor.features)) == 3:  # A residual reads more.
            seen = actor.preprocessor(frames)
            assert seen.vector.shape[1] == 0
            assert np.mean(seen.images[2]) == pytest.approx(0.5, abs=0.1)

    start = ts.restart(frames, 24)
    wanted = policy.action(tf.nest.map_structure(tf.constant, start), policy.get_initial_state(24))
    np.testing.assert_allclose(helpers.served(tmp_path / "run", frames), wanted.action, atol=1e-4)
    if not has_env:
        said = command("eval", "run", "--env=Noise-v0", "--episodes=2", "--json")
        assert json.loads(said)["return_mean"] == 6


def test_an_export_takes_bgr_if_that_was_recorded(command, tmp_path):
    """The action is how much redder than blue the image is."""
    colours = np.random.default_rng(0).integers(256, size=(200, 3), dtype="u1")
    rgb = colours[:, None, None] + np.zeros((8, 8, 3), "u1")
    bgr, actions = rgb[..., ::-1].copy(), colours @ np.float32([[1], [0], [-1]]) / 255
    for name, frames in (("rgb", rgb), ("bgr", bgr)):
        np.savez(name, obs=frames, actions=actions, timeouts=np.arange(200) % 10 == 9)
    flags = {"images": {"obs": "bgr"}, "keep": "all", "steps": 150, "evaluations": 0}
    run = tfgail.train("bc", demos="bgr.npz", root_dir="run", **flags)
    served = ServedPolicy("run")
    assert served.description["features"]["observation"][""]["layout"] == "bgr"
    runners = [portable.saved_runner(served)]
    for kind, (_, runner_of) in portable.KINDS.items():
        command("export", "run", f"--format={kind}")
        runners.append(runner_of((tmp_path / f"run/policy.{kind}").read_bytes()))
    for act in runners:
        outputs = act({"observation": bgr})
        assert np.abs(outputs["action"] - actions).mean() < 0.1 and outputs["novelty"].mean() < 1
    # The network, and so any pretrained one, sees RGB. So do tfgail's own users of an export.
    step = tf.nest.map_structure(tf.constant, ts.restart(rgb, 200))
    for policy in (run.agent.policy, ExportedTFPolicy(served)):
        np.testing.assert_allclose(policy.action(step).action, outputs["action"], atol=1e-4)
    for given in (["--demos=bgr.npz"], ["--demos=rgb.npz", "--image=obs=hwc"]):
        assert json.loads(command("eval", "run", *given, "--json"))["action_error"] < 0.02


def test_a_policy_learns_a_distance_from_depth_alone():
    distance = np.random.default_rng(0).uniform(-1, 1, (300, 1)).astype(np.float32)
    wall = np.uint16(2000 + 50 * distance[..., None] + np.zeros((32, 32)))
    shown = tfgail.Demonstrations([tfgail.Episode(wall, distance)])
    specs = (
        ts.time_step_spec(tf.TensorSpec([32, 32], tf.uint16)),
        BoundedTensorSpec([1], tf.float32, -1, 1),
    )
    agent = tfgail.BCAgent(*specs, demonstrations=shown)
    train = tf.function(agent.train, autograph=False)
    for batch in shown.as_dataset(16, seed=0).take(100):
        train(batch)
    found = agent.policy.action(ts.restart(tf.constant(wall), 300)).action
    assert np.abs(found - distance).mean() < 0.15


def test_every_format_reduces_a_fine_pattern_as_training_did(tmp_path):
    random, (rows, columns) = np.random.default_rng(0), np.indices((250, 341))
    stripes = [(columns + shift) % period < 1 for shift, period in ((0, 2), (1, 3), (2, 5))]
    colour = np.uint8([stripes, np.roll(stripes, 1, 0)]) * random.integers(
        128, 256, rows.shape, "u1"
    )
    frames = {"colour": colour, "depth": np.float32(900 + 40 * ((rows + colour[:, 0]) % 2))}
    shown = tfgail.Demonstrations([tfgail.Episode(frames, np.float32([[0.0], [1.0]]))])
    spec = {key: tf.TensorSpec(x.shape[1:], x.dtype) for key, x in frames.items()}
    agent = tfgail.BCAgent(ts.time_step_spec(spec), tf.TensorSpec([1]), demonstrations=shown)
    actor = traits_of(agent).actor()
    actor.projection.parameters.assign(tf.random.normal(actor.projection.parameters.shape) / 8)
    cameras = actor.preprocessor.cameras
    reduced = {key: cameras[index].reduce(frames[key]) for index, key in enumerate(frames)}
    assert reduced["colour"].shape == (2, 82, 112, 3)

    def trained_on(observation):
        return actor.head.mode(actor(observation)).numpy()

    wanted = trained_on(reduced)
    # The comparison is fine enough to show pixels that were rounded the other way.
    assert np.abs(trained_on(reduced | {"colour": reduced["colour"] + 1}) - wanted).max() > 1e-3
    tfgail.export_policy(agent.policy, tmp_path / "policy")
    runners = [portable.saved_runner(ServedPolicy(tmp_path / "policy"))]
    for kind, (_, runner_of) in portable.KINDS.items():
        portable.convert(tmp_path / "policy", kind, path := tmp_path / f"policy.{kind}")
        runners.append(runner_of(path.read_bytes()))
    for act in runners:
        np.testing.assert_allclose(act(frames)["action"], wanted, atol=2e-5)
