"""A clone is fine-tuned on a flag of success, through the same path as the command."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

import tfgail
from tests import target_task
from tests.helpers import run_job
from tfgail import Episode, UserError
from tfgail.agents.rl.success_replay import SuccessReplay
from tfgail.agents.whole_episodes import padded
from tfgail.api import prepare_run
from tfgail.assembly.source import Source
from tfgail.assembly.success import Trial, learns_from_success
from tfgail.policies.fine_tuned_policy import FrozenPolicy

pytestmark = pytest.mark.usefixtures("plain_graphs")

SEEN = np.random.default_rng(0).uniform(-1, 0, (5, 3, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Its export plays otherwise than its description's defaults, as after a contest."""
    demos, root = target_task.demonstrations(), tmp_path_factory.mktemp("clone")
    env = tfgail.load_environment("tests.target_task:load")
    sizes = {"width": 32, "blocks": 1, "integration_steps": 2, "chunk_size": 4, "history": 2}
    specs = env.time_step_spec(), env.action_spec()
    tf.keras.utils.set_random_seed(0)
    agent = tfgail.FlowAgent(*specs, demonstrations=demos, total_steps=400, **sizes)
    train = tf.function(agent.train, autograph=False)
    for batch in demos.as_dataset(128, agent.train_sequence_length).take(400):
        train(batch)
    agent.policy.change_acting(agent.policy.acting._replace(temperature=0.4, first_noise=3))
    tfgail.export_policy(agent.policy, root / "policy")
    return root / "policy"


def actions(policy):
    state, taken = policy.get_initial_state(3), []
    for time, observation in enumerate(SEEN):
        step = ts.restart(tf.constant(observation), 3)._replace(
            step_type=tf.fill([3], min(time, 1))
        )
        action, state, _ = policy.action(step, state)
        taken.append(action)
    return np.array(taken)


def test_success_alone_lifts_a_clone_whose_reward_misleads(clone, tmp_path, caplog):
    source, run = tmp_path / "source", tmp_path / "run"
    shutil.copytree(clone, source)
    flags = {"env": target_task.load, "init_from": str(source), "final_episodes": 50}
    flags |= {"demos": target_task.demonstrations(), "steps": 1500, "evaluations": 1}
    small = "tfgail.SelfImitationAgent.critic_layers = (32, 32)"
    summary = run_job("fine_tune", run, small, **flags)
    assert "learns from the environment's flag of success" in caplog.text
    assert summary["history"][0]["success"] < 0.6 and summary["success_rate"] > 0.9
    assert summary["length_mean"] < 8

    shutil.rmtree(source)
    loaded = tfgail.load_run(run)
    assert isinstance(loaded.agent, tfgail.SelfImitationAgent)
    assert loaded.agent.policy.actor.head.uses_residual == 0
    stored = loaded.agent._replay
    assert stored.demonstrated == 40 * 13 and tf.size(stored.frames.outcome) > 1500 + 40 * 13
    longer = prepare_run(["fine_tune"], [small], flags | {"root_dir": str(run), "steps": 2000})
    assert isinstance(longer.components.agent, tfgail.SelfImitationAgent)
    assert longer.components.task.source.pays_success


def test_a_residual_takes_over_where_choosing_stalls_and_is_exported(clone, tmp_path):
    flags = {
        "env": target_task.load,
        "init_from": str(clone),
        "demos": target_task.demonstrations(),
    }
    flags |= {"steps": 2600, "evaluations": 1, "final_episodes": 50}
    # With these the flow cannot improve. The replay is small enough to drop old frames.
    stalled = {"flow_updates": 0, "proposals": 2, "critic_layers": (8,), "critic_updates": 1}
    stalled |= {"residual_after": 64, "capacity": 2000}
    bindings = (f"tfgail.SelfImitationAgent.{name} = {x}" for name, x in stalled.items())
    summary = run_job("fine_tune", tmp_path, *bindings, **flags)
    assert summary["history"][0]["success"] < 0.6 and summary["success_rate"] > 0.9

    agent = tfgail.load_run(tmp_path).agent
    assert agent.policy.actor.head.uses_residual == 1
    assert (
        len(agent._residual._proposed.numpy()) == len(agent._replay.frames.output.numpy()) == 2000
    )


def test_every_start_acts_as_the_export_that_it_was_rebuilt_from(clone):
    source = Source(clone)
    wanted, frozen = actions(source.served.model), source.frozen_policy()
    agent = tfgail.SelfImitationAgent(
        frozen.time_step_spec, frozen.action_spec, clone=source.policy()
    )
    assert isinstance(frozen, FrozenPolicy)
    np.testing.assert_allclose(actions(frozen), wanted, atol=1e-5)
    np.testing.assert_allclose(actions(agent.policy), wanted, atol=1e-5)
    with pytest.raises(UserError, match="takes a flow policy"):
        tfgail.SelfImitationAgent(frozen.time_step_spec, frozen.action_spec, clone=frozen)


def test_the_replay_marks_each_outcome_and_drops_only_old_experience(clone):
    def episode(steps, paid=0.0, terminated=False):
        numbers = np.float32(np.arange(steps + 1)[:, None] * [0.1, 0.2])
        rewards = np.append(np.zeros(steps - 1), paid)
        return Episode(
            numbers, numbers[:-1], rewards=rewards, terminated=terminated, truncated=True
        )

    actor = Source(clone).policy().actor
    replay = SuccessReplay(actor, 8, capacity=11)
    replay.add(padded([episode(2, 1.0, True)], 4))
    replay.demonstrated.assign(3)
    replay.add(padded([episode(3), episode(1, 0.0, True), episode(4)], 4))
    frames = tf.nest.map_structure(lambda x: x.numpy(), replay.frames)
    assert frames.steps_left.tolist() == [2, 1, 0, 0, 1, 0, 4, 3, 2, 1, 0]
    assert frames.outcome.tolist() == [-1, -1, 1, -1, -1, 0, -1, -1, -1, -1, -1]
    stepped = actor(episode(4).observations[None], np.int32([[0, 1, 1, 1, 2]]))
    np.testing.assert_allclose(frames.output[-5:], stepped, atol=1e-6)
    _, chunk, valid = replay.chunks(tf.constant([8]))
    np.testing.assert_allclose(chunk[0, :, 0], [0.2, 0.3, 0.3, 0.3])
    assert valid.numpy().tolist() == [[1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("flags", "rewards", "wanted", "outcome"),
    [
        ([True, False], [1, 2], "auto", True),
        ([None] * 30 + [True], [0, 0], "auto", True),
        ([None], [-1, -1], "auto", False),
        ([False], [1, 2], "auto", False),
        ([False], [-1, -1], "auto", "succeeded in none of 104"),
        ([False], [1, 2], "success", "succeeded in none of 104"),
        ([None], [1, 2], "success", "never gave info"),
        ([None], [0, 0], "auto", "nor any reward"),
    ],
)
def test_what_a_run_learns_from(flags, rewards, wanted, outcome):
    def play(done):
        marks = (flags[(done + index) % len(flags)] for index in range(8))
        steps = np.zeros((3, 1)), np.zeros((2, 1))
        return tfgail.Demonstrations(Episode(*steps, rewards=rewards, success=x) for x in marks)

    trial = Trial(list(play(0).episodes), play)
    if isinstance(outcome, str):
        with pytest.raises(UserError, match=outcome):
            learns_from_success(trial, wanted)
    else:
        assert learns_from_success(trial, wanted) is outcome


def test_the_switches_choose_the_signal_and_the_method(clone, tmp_path):
    def built(**flags):
        flags |= {"env": target_task.load, "init_from": str(clone), "root_dir": str(tmp_path)}
        parts = prepare_run(["fine_tune"], [], flags).components
        return type(parts.agent).__name__, parts.task.source.pays_success

    assert built(learn_from="reward") == ("FineTuningAgent", False)
    assert built(self_imitation=False) == ("FineTuningAgent", True)
    with pytest.raises(UserError, match="no success to learn from"):
        built(env_kwargs={"radius": 0.0, "pay": 0.0})
