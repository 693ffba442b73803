"""Policies that would freeze, the contest that frees them, and the verdict without a simulator."""

import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import time_step as ts

import tfgail
from tests.helpers import run_job, save_npz
from tfgail.assembly.preset_choice import presets_for
from tfgail.data.recording import one_episode
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.export import portable
from tfgail.export.served import ServedPolicy
from tfgail.policies.function_policy import FunctionPolicy

pytestmark = pytest.mark.xdist_group("contest")


class Hallway(gymnasium.Env):
    """Action 0 waits, 1 walks towards the goal, and 2 walks back."""

    observation_space, action_space = spaces.Box(-1, 2, (1,), np.float32), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.1)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x = max(self.x + (0, 0.1, -0.1)[action], -1)
        return np.float32([self.x]), float(self.x > 1), self.x > 1, False, {"success": self.x > 1}


gymnasium.register("Hallway-v0", Hallway, max_episode_steps=100)


def walks(waiting=0.65, episodes=30):
    def script(env):
        return lambda _: int(env.np_random.random() > waiting)

    env = gymnasium.make("Hallway-v0")
    return tfgail.Demonstrations(one_episode(env, script, seed) for seed in range(episodes))


def clone(folder, demos, **flags):
    return run_job("bc", folder, demos=demos, **{"keep": "all", "steps": 300} | flags)


def success_of(folder):
    policy, make = FunctionPolicy(ServedPolicy(folder)), lambda: gymnasium.make("Hallway-v0")
    return evaluate_policy(policy, make, range(10), 100).metrics()["success_rate"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    clone(folder := tmp_path_factory.mktemp("contest"), walks())
    return folder


def test_a_clone_of_someone_who_mostly_waits_does_the_task(run):
    summary = tfgail.load_run(run).summary
    assert success_of(run) == 1 and summary["predicted_completion"] > 0.8
    greedy, drawn, *_ = summary["contest"]["rows"]
    assert greedy["heat"]["stalled"] == 1 and drawn["exported"]
    assert "drawn at temperature 0.5" in (run / "report.html").read_text()


def test_the_greedy_one_freezes_and_the_verdict_says_so(tmp_path):
    summary = clone(tmp_path, walks(), contest=False)
    assert success_of(tmp_path) == summary["predicted_completion"] == 0
    assert "It stalls" in summary["warnings"][0] and "Do not rely" in summary["verdict"]


@pytest.mark.parametrize("kind", portable.KINDS)
def test_every_format_draws_the_same_actions_in_every_episode(run, tmp_path, kind):
    portable.convert(run, kind, tmp_path / "out")
    act, served = portable.KINDS[kind][1]((tmp_path / "out").read_bytes()), ServedPolicy(run)
    inputs, actions = {"observation": np.float32([[0.5]])}, []
    state = served.signatures["initial_state"](batch_size=tf.constant(1))
    state = {name: x.numpy() for name, x in state.items()}
    for time in [*range(20)] * 2:
        outputs = act(inputs | state | {"is_first": np.array([time == 0])})
        state = {name: outputs.get(f"next_{name}", outputs.get(name)) for name in state}
        step = ts.TimeStep(np.array([min(time, 1)]), None, None, inputs["observation"])
        assert outputs["action"] == served(step)
        actions.append(outputs["action"].item())
    assert actions[:20] == actions[20:] and set(actions) == {0, 1}


def test_the_drawn_export_still_gives_its_weights_and_probabilities(run, tmp_path, caplog):
    signatures = ServedPolicy(run).signatures
    given = signatures["initial_state"](batch_size=tf.constant(1))
    given["observation"] = tf.constant([[0.5]])
    found = signatures["probabilities"](**given, is_first=tf.constant([True]))
    np.testing.assert_allclose(found["probabilities"], [[0.65, 0.35]], atol=0.1)
    clone(tmp_path, walks(), init_from=str(run), steps=1, contest=False)
    assert "fitted to that policy" not in caplog.text and "were cloned" not in caplog.text
    assert tfgail.load_run(run, demos=walks()).agent.policy.policy_state_spec == ()


def test_an_adversarial_run_is_judged_in_its_simulator(tmp_path):
    small = "tfgail.PPOAgent.bc_steps = 300", "tfgail.RolloutFeed.rollout_steps = 8"
    flags = {"env": "Hallway-v0", "keep": "all", "evaluations": 0, "final_episodes": 8}
    summary = run_job("gail_ppo", tmp_path, *small, demos=walks(), steps=1, **flags)
    assert summary["contest"]["judge"] == "simulator" and summary["evaluation_steps"] > 0
    assert summary["success_rate"] == 1 and summary["warnings"] == []


def test_with_no_preset_one_is_picked_and_a_good_greedy_policy_gains_no_state(
    command, tmp_path, caplog
):
    caplog.set_level("INFO", "tfgail")
    demos = save_npz(tmp_path / "walks.npz", walks(waiting=0.2))
    said = command("train", "--demos", demos, "--root_dir=run", "--steps=200")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert "Using flow.gin" in caplog.text and summary["verdict"] in said
    assert (summary["train_steps"], summary["usual_train_steps"]) == (200, 3000)
    assert "initial_state" not in ServedPolicy("run").signatures and success_of("run") == 1
    assert "--demos" in command("train", status=2)


def test_the_preset_follows_from_what_is_given():
    states = tfgail.Demonstrations(tfgail.Episode(x.observations, None) for x in walks().episodes)
    for settings, files in [
        ({"demos": walks()}, ["flow.gin"]),
        ({"demos": walks(), "env": "Hallway-v0"}, ["gail_ppo.gin"]),
        ({"demos": walks(episodes=100), "env": "Hallway-v0"}, ["flow.gin"]),
        ({"demos": states, "env": "Hallway-v0"}, ["gail_ppo.gin", "state_only.gin"]),
        ({"expert": "my:act"}, ["dagger.gin"]),
    ]:
        assert presets_for(settings) == files
