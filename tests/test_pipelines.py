"""tfgail's agents among TF-Agents' own drivers, buffers, learners and savers."""

import difflib
import runpy
import sys

import numpy as np
import pytest
import reverb
import tensorflow as tf
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import ReverbReplayBuffer
from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver
from tf_agents.specs import tensor_spec
from tf_agents.train import Actor, Learner
from tf_agents.train.ppo_learner import PPOLearner
from tf_agents.utils.common import Checkpointer

import tfgail
from benchmarks.tasks.stock_agents import stock_dqn, stock_ppo
from tests import helpers
from tests.helpers import DISCRETE, ROOT, STEP_SPEC, same, values_of
from tfgail.data.builtin import builtin_demonstrations
from tfgail.feeds.server import local_server


@pytest.mark.parametrize(("name", "steps"), [("dqn", 200), ("ppo", 8192)])
def test_two_changed_lines_turn_a_stock_script_into_gail(name, steps, tmp_path, monkeypatch):
    before, after = (ROOT / "examples" / f"{kind}_{name}.py" for kind in ("stock", "gail"))
    difference = difflib.ndiff(before.read_text().splitlines(), after.read_text().splitlines())
    assert sum(line.startswith("+") for line in difference) == 2
    demos = helpers.save_npz(tmp_path / "d.npz", builtin_demonstrations("CartPole-v1"))
    monkeypatch.setattr(sys, "argv", ["", str(steps), demos])
    result = runpy.run_path(str(after))
    assert isinstance(result["agent"], tfgail.GAILAgent) and np.isfinite(result["loss_info"].loss)
    # An untrained discriminator's rewards differ by about 0.0001 between the two actions.
    batch = next(iter(tfgail.load_demonstrations(demos).as_dataset(256, 2, seed=0)))
    right, wrong = (
        result["agent"].rewards(batch.replace(action=x)) for x in (batch.action, 1 - batch.action)
    )
    assert np.mean((right - wrong)[:, 0]) > 0.0007


@pytest.mark.parametrize(
    ("env_id", "make"), [("CartPole-v1", stock_dqn), ("Pendulum-v1", tfgail.DDPGAgent)]
)
def test_actor_reverb_learner_checkpointer_and_saver(env_id, make, tmp_path):
    env = tfgail.load_environment(env_id, seed=0)
    specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
    agent = tfgail.GAILAgent(make(*specs), builtin_demonstrations(env_id))
    width, step = agent.train_sequence_length, agent.train_step_counter
    table = reverb.Table(
        "t",
        reverb.selectors.Uniform(),
        reverb.selectors.Fifo(),
        1000,
        reverb.rate_limiters.MinSize(1),
        signature=tensor_spec.add_outer_dim(agent.collect_data_spec),
    )
    with local_server([table]) as server:
        replay = ReverbReplayBuffer(agent.collect_data_spec, "t", width, f"localhost:{server.port}")
        observer = ReverbAddTrajectoryObserver(replay.py_client, "t", width)
        policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
        Actor(env, policy, step, steps_per_run=60, observers=[observer]).run()
        observer.close()
        learner = Learner(
            str(tmp_path), step, agent, lambda: replay.as_dataset(16, width), summary_interval=0
        )
        start = values_of(agent.policy)
        checkpointer = Checkpointer(str(tmp_path / "own"), agent=agent)
        checkpointer.save(step)
        assert np.isfinite(learner.run(3).loss) and int(step) == 3
    assert not same(start, values_of(agent.policy))
    Checkpointer(str(tmp_path / "own"), agent=agent).initialize_or_restore()
    assert same(start, values_of(agent.policy))

    PolicySaver(agent.policy).save(str(tmp_path / "policy"))
    now = tf.nest.map_structure(lambda x: tf.constant(x[None]), env.reset())
    loaded = tf.saved_model.load(str(tmp_path / "policy"))
    np.testing.assert_allclose(
        loaded.action(now).action, agent.policy.action(now).action, atol=1e-6
    )


def test_agents_write_summaries_inside_a_learner(tmp_path):
    agent = tfgail.GAILAgent(tfgail.DQNAgent(STEP_SPEC, DISCRETE), helpers.random_demonstrations())
    batch = helpers.random_rollout(agent, 8, agent.train_sequence_length)
    data = tf.data.Dataset.from_tensors((batch, ())).repeat()
    learner = Learner(
        str(tmp_path), agent.train_step_counter, agent, lambda: data, summary_interval=1
    )
    learner.run(2)
    learner.train_summary_writer.flush()
    (events,) = tmp_path.rglob("events.*")
    found = {
        value.tag
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
    }
    wanted = ("discriminator_loss", "expert_accuracy", "policy_accuracy", "reward_mean")
    assert found >= {"DQNAgent/loss", *(f"GAILAgent/{name}" for name in wanted)}


@pytest.mark.parametrize("minibatch_size", [None, 4])
def test_ppo_learner_is_refused_with_the_alternative(tmp_path, minibatch_size):
    generator = stock_ppo(tensor_spec.from_spec(STEP_SPEC), DISCRETE)
    agent = tfgail.GAILAgent(generator, helpers.random_demonstrations())
    with pytest.raises(ValueError, match=r"Use tf_agents\.train\.Learner"):
        PPOLearner(
            str(tmp_path),
            agent.train_step_counter,
            agent,
            list,
            list,
            1,
            minibatch_size=minibatch_size,
            shuffle_buffer_size=8,
        )
