"""The runner and the server, on one small policy that reads two frames and plans eight steps."""

import contextlib
import json
import runpy
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from openpi_client import websocket_client_policy as client
from tf_agents.trajectories import time_step as ts
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import Server

import tfgail
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC
from tfgail.core.demonstrations import with_episodes
from tfgail.export import portable, runner, server
from tfgail.export.conversation import ChunkSource, Conversation, _action_horizon, _Horizon
from tfgail.export.served import ServedPolicy

pytestmark = pytest.mark.xdist_group("deployment")


SPEC = ts.time_step_spec({"joint pos": tf.TensorSpec([2]), "valid": tf.TensorSpec([], tf.int32)})
JOINTS = np.float32([np.sin(np.arange(30) / 4), np.cos(np.arange(30) / 3)]).T
SEEN = [{"joint pos": joints, "valid": 1} for joints in JOINTS]
WITHOUT_TENSORFLOW = """
import json, sys
for absent in ("tfgail", "tensorflow", "tf_agents", "onnx", "tree"):
    sys.modules[absent] = None
from tfgail_runner import Runner
runner = Runner("policy.onnx")
episodes = []
for _ in range(2):
    runner.reset()
    seen = [{"joint pos": x, "valid": 1} for x in json.loads(sys.argv[1])]
    episodes.append([runner.act(each).tolist() for each in seen])
print(json.dumps([runner.novelty, *episodes]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    seen = {"joint pos": JOINTS, "valid": np.ones(30, np.int32)}
    episode = tfgail.Episode(seen, JOINTS * [0.5, 1] + [0, 2], truncated=True)
    demonstrations = with_episodes(tfgail.Demonstrations([episode]), [episode], rate=50.0)
    sizes = {"width": 8, "blocks": 1, "integration_steps": 1, "chunk_size": 8, "history": 2}
    playing = {"chunk_steps": 4, "blend": 0.0, "relative_actions": False}
    agent = tfgail.FlowAgent(SPEC, CONTINUOUS, demonstrations=demonstrations, **sizes, **playing)
    random = np.random.default_rng(0)
    for variable in agent.policy.trainable_variables:
        variable.assign(random.normal(0, 0.3, variable.shape).astype(np.float32))
    tfgail.export_policy(agent.policy, folder / "policy", demonstrations=demonstrations)
    portable.convert(folder, "onnx", folder / "policy.onnx")
    return folder


@pytest.fixture(scope="module")
def served(folder):
    return ServedPolicy(folder)


@pytest.fixture(scope="module")
def source(served):
    return ChunkSource(served)


@pytest.fixture
def open_runner(folder):
    return lambda **options: runner.Runner(folder / "policy.onnx", **options)


def saved_outputs(served, steps, last="serving_default"):
    """Returns the SavedModel's action at each step. The last step uses that signature."""
    state, found = served.signatures["initial_state"](batch_size=tf.constant(1)), []
    for step, joints in enumerate(steps):
        act = portable.saved_runner(served, last if step == len(steps) - 1 else "serving_default")
        seen = {"joint_pos": joints[None], "valid": np.int32([1]), "is_first": np.array([not step])}
        outputs = act(seen | state)
        state = {name: outputs[name] for name in state}
        found.append(outputs["action"][0])
    return np.array(found[-1] if last == "predict_chunk" else found)


def test_the_runner_acts_as_the_saved_model_does_without_tensorflow(folder, served):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, json.dumps(JOINTS[:11].tolist())]
    said = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    novelty, *episodes = json.loads(said)
    np.testing.assert_allclose(episodes, [saved_outputs(served, JOINTS[:11])] * 2, atol=1e-4)
    assert 0 < novelty < 1


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"joint pos": [np.nan, 0], "valid": 1}, "NaN or infinity"),
        ({"joint pos": [1e300, 0], "valid": 1}, "NaN or infinity"),
        ({"joint pos": [[0, 0]], "valid": 1}, r"\['joint pos'\] must have the shape \(2,\), not"),
        ({"joint pos": [0, 0], "valid": 0.5}, "values of type int32"),
        ({"joint pos": ["a", "b"], "valid": 1}, "must be numbers"),
        ({"joint_pos": [0, 0], "valid": 1}, "needs 'joint pos', and has the keys"),
        (np.zeros(2), "needs 'joint pos'"),
    ],
)
def test_a_bad_observation_is_refused_and_leaves_no_trace(open_runner, observation, message):
    disturbed, calm = open_runner(), open_runner()
    for seen in SEEN[:5]:
        with pytest.raises(ValueError, match=message):
            disturbed.act(observation)
        np.testing.assert_array_equal(disturbed.act(seen), calm.act(seen))


@pytest.mark.parametrize("planning_steps", [0, 2])
def test_the_runner_tells_the_novelty_of_the_last_observation(open_runner, planning_steps):
    acting = open_runner(planning_steps=planning_steps)
    assert acting.novelty is None
    for seen in SEEN[:10]:
        acting.act(seen)
        assert acting.novelty < 1
    acting.act({"joint pos": 1000 * JOINTS[-1], "valid": 1})
    assert acting.novelty > 1


def test_each_step_is_limited_from_the_action_before(open_runner):
    free, limited = open_runner(), open_runner(max_change=[0.01, 10])
    limited.reset(action=[1, 0])
    wanted, found = (np.array([each.act(seen) for seen in SEEN]) for each in (free, limited))
    changes = np.abs(np.diff([1, *found[:, 0]]))
    assert changes.max() == pytest.approx(0.01, abs=1e-6) and changes[0] > 0.009
    np.testing.assert_allclose(found[:, 1], wanted[:, 1], atol=1e-6)
    for wrong in (0, [1, 2, 3], {"grip": 1}):
        with pytest.raises(ValueError, match="max_change"):
            open_runner(max_change=wrong)


def test_an_angle_goes_the_short_way_and_a_choice_is_not_blended():
    description = {
        "action_keys": {"arm/0": ["arm", 0], "arm/1": ["arm", 1]},
        "outputs": {"arm/0": {"dtype": "float32"}, "arm/1": {"dtype": "int64"}},
        "action_angles": [{"path": "arm/0", "element": 1, "start": -180, "period": 360}],
    }
    old = {"arm/0": np.float32([170, 170]), "arm/1": np.int64(0)}
    new = {"arm/0": np.float32([-170, -170]), "arm/1": np.int64(4)}
    between = runner.Numbers(description).between(old, new, 0.75)
    interface = runner.Interface(
        description | {"inputs": {}, "observation_keys": {}, "state_keys": {}}
    )
    angles, choice = interface.action(between)["arm"]
    assert angles.tolist() == [-85, -175] and choice == 4


def test_the_rate_is_held_and_a_late_step_is_not_caught_up(open_runner, monkeypatch):
    now = [0.0]
    clock = {"monotonic": lambda: now[0], "sleep": lambda x: now.append(now.pop() + x)}
    monkeypatch.setattr(runner, "time", type("Clock", (), clock))
    paced, ends = open_runner(), []
    for work in (0.005, 0.015, 0.05, 0.0):
        paced.act(SEEN[0])
        now[0] += work
        paced.wait()
        ends.append(now[0])
    assert ends == pytest.approx([0.02, 0.04, 0.09, 0.11]) and paced.late_steps == 1


def test_a_background_plan_is_faded_in_after_its_steps(open_runner, served):
    first = saved_outputs(served, JOINTS[:1], "predict_chunk")
    second = saved_outputs(served, JOINTS[:4], "predict_chunk")  # It starts at step 3.
    fractions = np.array([[1 / 3], [2 / 3]])
    wanted = [*first[:6], *(1 - fractions) * first[6:] + fractions * second[3:5], second[5]]
    planning = open_runner(planning_steps=3)
    for _ in range(2):
        planning.reset()
        found = [planning.act(seen) for seen in SEEN]
        np.testing.assert_allclose(found[:9], wanted, atol=1e-4)
    assert np.abs(first[6:] - second[3:5]).max() > 0.05
    with pytest.raises(ValueError, match="from 0 to 3"):
        open_runner(planning_steps=4)


def test_steps_go_on_while_a_plan_is_made(open_runner, monkeypatch):
    planning, may_finish, plan = (
        open_runner(planning_steps=2),
        threading.Event(),
        runner._BackgroundPlanner._plan,
    )
    planning.act(SEEN[0])
    started = time.monotonic()
    monkeypatch.setattr(
        runner._BackgroundPlanner, "_plan", lambda *x: may_finish.wait(20) and plan(*x)
    )
    for seen in SEEN[1:6]:
        planning.act(seen)
    assert time.monotonic() - started < 10
    may_finish.set()
    assert planning.act(SEEN[6]).shape == (2,)


def test_an_edited_runner_is_not_replaced(folder, tmp_path):
    edited = (folder / "tfgail_runner.py").read_text() + "MINE = 1\n"
    (tmp_path / "tfgail_runner.py").write_text(edited)
    with pytest.raises(tfgail.UserError, match=r"tfgail_runner\.py exists"):
        portable.convert(folder, "onnx", tmp_path / "policy.onnx")
    assert runpy.run_path(str(tmp_path / "tfgail_runner.py"))["MINE"] == 1
    portable.runner_file.check_replaceable(folder)


@pytest.fixture
def serve(source, monkeypatch):
    """Starts a server on this machine, and returns its address."""
    monkeypatch.setenv("no_proxy", "*")
    with contextlib.ExitStack() as stack:

        def serve(key=None):
            listening = server.open_server(source, "127.0.0.1", 0, key)
            address = f"ws://127.0.0.1:{listening.socket.getsockname()[1]}"
            threading.Thread(target=listening.serve_forever, daemon=True).start()
            stack.callback(listening.shutdown)
            return address

        yield serve


def connected(address, **options):
    policy = client.WebsocketClientPolicy(address, **options)
    policy.close = policy._ws.close
    return contextlib.closing(policy)


def test_openpis_client_gets_the_plan_and_eight_get_what_each_would_alone(serve, served):
    address = serve()

    def episode(start):
        with connected(address) as policy:
            assert policy.get_server_metadata()["action_horizon"] == 4
            steps = SEEN[start : start + 4]
            return [policy.infer(seen | {"steps_played": 1})["actions"] for seen in steps]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(episode, range(8)))
    np.testing.assert_array_equal(together, [episode(start) for start in range(8)])
    wanted = saved_outputs(served, JOINTS[2:3], "predict_chunk")
    np.testing.assert_allclose(together[2][0], wanted, atol=1e-4)


def test_the_frame_before_a_request_is_estimated_and_a_reset_forgets_it(source):
    def last_chunk(*requests):
        conversation = Conversation(source)
        return [conversation.answer(request)["actions"] for request in requests][-1]

    start, before, now = ({"joint pos": [x, 0], "valid": 1} for x in (0.0, 0.75, 1.0))
    wanted = last_chunk(before, now | {"steps_played": 1})
    np.testing.assert_allclose(last_chunk(start, now), wanted, atol=1e-5)
    assert np.abs(last_chunk(start, now | {"steps_played": 1}) - wanted).max() > 1e-3
    np.testing.assert_array_equal(last_chunk(start, now | {"reset": True}), last_chunk(now))


def test_a_reply_tells_the_novelty_and_unseen_steps_are_no_jump(source):
    conversation = Conversation(source)
    replies = [conversation.answer(seen | {"steps_played": 8}) for seen in SEEN[::8]]
    assert max(reply["novelty"] for reply in replies) < 1
    assert conversation.answer({"joint pos": [900, 0], "valid": 1})["novelty"] > 1


@pytest.mark.parametrize("steps", [1, 3, 8])
def test_a_clients_horizon_is_found_from_how_its_plans_join(steps):
    horizon, random = _Horizon(4), np.random.default_rng(0)
    for start in range(0, 20 * steps, steps):
        times = np.arange(start, start + 8)[:, None]
        plan = np.sin(times / [9, 14]) * [1, 1000] + random.normal(0, [0.01, 10], (8, 2))
        horizon.add({"arm": plan, "grip": np.zeros(8, int)}, continues=start > 0)
    assert horizon.steps == steps


def test_a_client_is_not_told_to_plan_as_often_as_a_blending_export_does():
    queue = {"chunk_size": 16, "chunk_steps": 1}
    assert [_action_horizon(queue | {"blend": blend}) for blend in (0, 0.75)] == [1, 8]


def test_a_policy_without_chunks_answers_with_one_step(tmp_path):
    policy = tfgail.BCAgent(STEP_SPEC, DISCRETE, actor_layers=(4,)).policy
    tfgail.export_policy(policy, tmp_path)
    conversation = Conversation(ChunkSource(ServedPolicy(tmp_path)))
    found = [conversation.answer({"observation": x})["actions"] for x in JOINTS]
    np.testing.assert_array_equal(found, policy.action(ts.restart(JOINTS, 30)).action[:, None])
    assert conversation.answer({"observation": JOINTS[0]})["novelty"] is None
    with pytest.raises(ValueError, match="needs 'observation'"):
        conversation.answer({"state": JOINTS[0]})


def test_a_bad_message_gets_an_error_and_the_server_goes_on(serve):
    address = serve()
    objects = {b"__ndarray__": True, b"dtype": "|O", b"shape": [2], b"data": bytes(16)}
    with connected(address) as policy:
        for request in ([1], {}, SEEN[0] | {"joint pos": objects}, SEEN[0] | {"valid": np.nan}):
            with pytest.raises(RuntimeError, match="Error in inference server"):
                policy.infer(request)
        for message in ("text", b"\xc1"):
            policy._ws.send(message)
            assert "not msgpack" in policy._ws.recv()
        with connected(address) as greedy, pytest.raises(ConnectionClosed):
            greedy.infer(SEEN[0] | {"padding": bytes(2**24 + 2**12)})
        assert policy.infer(SEEN[0])["actions"].shape == (8, 2)


def test_web_pages_and_clients_without_the_key_are_refused(serve):
    address, key = serve("secret"), {"Authorization": "Api-Key secret"}
    for given in (None, "guess"):
        with pytest.raises(InvalidStatus, match="401"):
            connected(address, api_key=given)
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="http://localhost", additional_headers=key)
    with connected(address, api_key="secret") as policy:
        assert policy.infer(SEEN[0])["actions"].shape == (8, 2)


def test_the_command_listens_on_loopback_and_needs_a_key_elsewhere(
    folder, served, command, monkeypatch
):
    monkeypatch.delenv(server.KEY_VARIABLE, raising=False)
    assert server.KEY_VARIABLE in command("serve", folder, "--host=0.0.0.0", status=2)
    monkeypatch.setattr("tfgail.export.served.ServedPolicy", lambda _: served)
    serve_forever = Server.serve_forever
    monkeypatch.setattr(Server, "serve_forever", lambda x: (x.socket.close(), serve_forever(x)))
    assert "at ws://127.0.0.1:" in command("serve", folder, "--port=0")
