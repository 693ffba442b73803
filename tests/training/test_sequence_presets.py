"""The transformer, from demonstrations to every kind of export."""

import json

import gymnasium
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tokenizers
from gymnasium import spaces
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy

import tfgail
from tests.helpers import run_job
from tfgail.api import prepare_run
from tfgail.data.convert import convert
from tfgail.data.recording import one_episode
from tfgail.envs.make import make

RECALL = "benchmarks.tasks.recall:Recall-v0"
TINY = [
    f"tfgail.RoboticsTransformer.{setting}"
    for setting in (
        "width = 16",
        "layers = 1",
        "hidden = 32",
        "image_channels = 16",
        "image_blocks = 1",
    )
]


class Point(gymnasium.Env):
    """Two lamps stand side by side. The instruction names one, and the action says where it is."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 16, 3), np.uint8),
        says=spaces.Text(20, charset="abcdefghinrtu "),
    )
    action_space = spaces.Dict(side=spaces.Discrete(2), reach=spaces.Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        red, wanted = self.np_random.integers(2, size=2)
        image = self.np_random.integers(30, size=(8, 2, 8, 3), dtype=np.uint8)
        image[:, red, :, 0] = image[:, 1 - red, :, 1] = 255
        self.right = {"side": red ^ wanted, "reach": np.float32([(red ^ wanted) - 0.5])}
        self.seen = {"image": image.reshape(8, 16, 3), "says": ["find red", "find green"][wanted]}
        return self.seen, {}

    def step(self, action):
        near = abs(action["reach"] - self.right["reach"]).item() <= 1 / 256 + 1e-6
        success = action["side"] == self.right["side"] and near
        return self.seen, float(success), True, False, {"success": success}


gymnasium.register("Point-v0", Point, disable_env_checker=True)


def recorded(path, env_id, demonstrator):
    env = make(env_id)
    episodes = [one_episode(env, demonstrator, seed) for seed in range(40)]
    convert(tfgail.Demonstrations(episodes), path)
    return str(path)


def sentence_model(folder, result="float[B, T, 3] y", body="y = Gather(w, input_ids)"):
    """An encoder in Hugging Face's layout, whose token vectors are one-hot."""
    (folder / "onnx").mkdir(parents=True)
    model = {"type": "WordLevel", "vocab": {"?": 0, "red": 1, "green": 2}, "unk_token": "?"}
    described = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(described))
    assert tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    m (int64[B, T] input_ids) => ({result}) <float[3, 3] w = {{1,0,0,0,1,0,0,0,1}}> {{ {body} }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "onnx/model.onnx")
    return str(folder)


def test_a_sentence_model_that_pools_its_tokens_gives_its_own_vector(tmp_path):
    pooled = "x = Gather(w, input_ids) y = ReduceMean<axes = [1], keepdims = 0>(x)"
    encoder = tfgail.SentenceEncoder(sentence_model(tmp_path / "a", "float[B, 3] y", pooled))
    np.testing.assert_allclose(encoder("red green"), [0, 0.5**0.5, 0.5**0.5])
    scalar = sentence_model(
        tmp_path / "b", "float[B, 1] y", pooled.replace("1], keepdims = 0", "1, 2], keepdims = 0")
    )
    with pytest.raises(tfgail.UserError, match="the same vector"):
        tfgail.SentenceEncoder(scalar)


def test_rt1_reads_the_picture_and_the_text(tmp_path, command):
    demos = recorded(tmp_path / "d", "Point-v0", lambda env: lambda _: env.unwrapped.right)
    history = "tfgail.SequenceAgent.time_sequence_length = 2"
    flags = {"env": "Point-v0", "demos": demos, "steps": 400, "evaluations": 2}
    summary = run_job(
        "rt1", "run", *TINY, history, "tfgail.SequenceAgent.learning_rate = 1e-2", **flags
    )
    assert summary["success_rate"] == 1 and summary["held_out_error"] < 1e-4

    described = json.loads((tmp_path / "run/policy/tfgail.json").read_text())
    assert described["inputs"]["says"] == {"shape": [None], "dtype": "string"}
    assert {"side", "reach"} < described["outputs"].keys() and len(
        described["demonstrations_sha256"]
    ) == 64
    loaded = SavedModelPyTFEagerPolicy("run/policy", load_specs_from_pbtxt=True)
    env = tfgail.load_environment("Point-v0", seed=0)
    assert env.step(loaded.action(env.reset(), loaded.get_initial_state(1)).action).reward == 1
    assert "reads text (says)" in command("export", "run", "--format=onnx", status=2)


def test_a_pretrained_encoder_turns_the_text_into_vectors(tmp_path):
    demos = recorded(tmp_path / "d.npz", "Point-v0", lambda env: lambda _: env.unwrapped.right)
    encoder = sentence_model(tmp_path / "encoder")
    flags = {"env": "Point-v0", "demos": demos, "text_encoder": encoder}
    parts = prepare_run(["rt1"], TINY, flags).components
    assert set(parts.agent.time_step_spec.observation) == {"image", "says_embedding"}
    seen = parts.task.make_environment(1, 0).reset().observation["says_embedding"]
    np.testing.assert_allclose(
        seen, parts.task.demonstrations.episodes[0].observations["says_embedding"][:1]
    )
    np.testing.assert_allclose(tfgail.SentenceEncoder(encoder)("find red"), [0.5**0.5, 0.5**0.5, 0])


def test_a_history_recalls_the_cue_in_every_format(tmp_path, command):
    demos = recorded(tmp_path / "d.npz", RECALL, lambda env: lambda _: env.unwrapped._cue)
    summary = run_job("sequence", "run", *TINY, env=RECALL, demos=demos, steps=150, evaluations=1)
    assert summary["return_mean"] == 1 and summary["train_steps"] == 150
    for kind in ("tflite", "onnx"):
        assert "100.0%" in command("export", "run", "--format", kind, "--output", f"p.{kind}")
    run = tf.lite.Interpreter("p.tflite").get_signature_runner("serving_default")
    described = json.loads((tmp_path / "p.tflite.json").read_text())
    state = {k: np.zeros([2, *x["shape"][1:]], x["dtype"]) for k, x in described["inputs"].items()}
    for time in range(6):
        seen = np.float32([[-1, 0], [1, 0]] if time == 0 else [[0, time / 6]] * 2)
        outputs = run(**state | {"observation": seen, "is_first": np.full(2, time == 0)})
        state = {name: outputs[name] for name in state if name in outputs}
        assert outputs["action"].tolist() == [0, 1]
    assert "next_state_0" in {output.name for output in onnx.load("p.onnx").graph.output}


@pytest.mark.parametrize("files", [["rt1"], ["tasks/babyai_goto_local"]])
def test_the_babyai_presets_record_what_they_need(files):
    parts = prepare_run(files, [], {"recorded_episodes": 6}).components
    assert len(parts.task.demonstrations) == 6 and "go" in parts.agent._actor_network.vocabulary


def test_the_paper_preset_names_real_settings():
    small = "tfgail.RoboticsTransformer.image_encoder = 'small'"
    agent = prepare_run(["rt1", "rt1_paper"], [small], {"recorded_episodes": 6}).components.agent
    assert 19e6 < agent.parameter_count < 20e6  # RT-1's transformer has 19 million.
