import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, FIRST, LAST, MID, STEP_SPEC, same, values_of
from tfgail import PPOAgent, load_environment
from tfgail.data.builtin import builtin_demonstrations


@pytest.mark.parametrize(
    ("env_id", "rounds", "good", "settings"),
    [
        ("CartPole-v1", 25, 400, {}),
        ("Pendulum-v1", 60, -300, {"discount_factor": 0.95, "num_epochs": 10}),
        ("Mixed-v0", 5, 9.5, {"discount_factor": 0.0}),
    ],
)
def test_it_learns(env_id, rounds, good, settings):
    env = load_environment(env_id, num_envs=16, seed=0)
    agent = PPOAgent(env.time_step_spec(), env.action_spec(), learning_rate=1e-3, **settings)
    helpers.train_rounds(agent, env, rounds, 128)
    assert helpers.greedy_episodes(agent, env_id).return_mean > good
    assert int(agent.train_step_counter) == rounds


@pytest.mark.parametrize(("last_discount", "value"), [(1, 1 / (1 - 0.5)), (0, 1)])
def test_the_critic_bootstraps_at_a_time_limit_only(last_discount, value):
    """One-step episodes in a single state, with reward 1; the boundary's reward is a trap."""
    agent = PPOAgent(
        STEP_SPEC, DISCRETE, discount_factor=0.5, value_learning_rate=0.01, num_epochs=10
    )
    rollout = helpers.random_rollout(
        agent,
        1,
        8,
        step_type=[[FIRST, LAST] * 4],
        reward=[[1, 500] * 4],
        discount=[[last_discount, 1] * 4],
    )
    rollout = rollout._replace(observation=tf.zeros([1, 8, 2]))
    for _ in range(60):
        agent.train(rollout)
    learned = agent._value_scale.denormalize(agent._critic(tf.zeros([1, 2])))
    assert learned.numpy().item() == pytest.approx(value, abs=0.05)


def trained(change, weights=None):
    tf.keras.utils.set_random_seed(0)
    agent = PPOAgent(STEP_SPEC, CONTINUOUS)
    rollout = helpers.random_rollout(agent, 2, 4, step_type=[[MID, LAST, FIRST, MID]] * 2)
    agent.train(rollout._replace(reward=tf.constant(1.0 + np.float32(change))), weights)
    return values_of(agent)


def test_boundaries_last_frames_and_weightless_rows_teach_nothing():
    weights = tf.constant([1.0, 0.0])
    plain = trained(np.zeros((2, 4)), weights)
    assert same(plain, trained([[0, 9, 0, 9], [9, 9, 9, 9]], weights))
    assert not same(plain, trained([[9, 0, 0, 0], [0, 0, 0, 0]], weights))


def test_the_bc_start_alone_clones_and_runs_once():
    env = load_environment("CartPole-v1")
    demonstrations = builtin_demonstrations("CartPole-v1")
    agent = PPOAgent(
        env.time_step_spec(), env.action_spec(), demonstrations=demonstrations, bc_steps=700
    )
    agent.initialize()
    assert helpers.greedy_episodes(agent, "CartPole-v1").return_mean > 450
    cloned = values_of(agent.policy)
    agent.initialize()
    assert same(cloned, values_of(agent.policy))


def test_the_bc_term_pulls_towards_the_expert_after_the_warm_up():
    demonstrations = helpers.random_demonstrations(1, 5, continuous=True)
    agent = PPOAgent(
        STEP_SPEC,
        CONTINUOUS,
        demonstrations=demonstrations,
        bc_weight=5.0,
        warmup_rounds=2,
        learning_rate=0.01,
    )
    rollout, start = helpers.random_rollout(agent), values_of(agent.policy)
    before = float(agent.loss(rollout).extra.bc_loss)
    for _ in range(2):
        agent.train(rollout)
    assert same(start, values_of(agent.policy))
    for _ in range(10):
        agent.train(rollout)
    assert float(agent.loss(rollout).extra.bc_loss) < before - 0.3


def test_target_kl_limits_a_round():
    def kl_after(target_kl):
        agent = PPOAgent(
            STEP_SPEC,
            DISCRETE,
            num_epochs=50,
            target_kl=target_kl,
            demonstrations=helpers.random_demonstrations(),
        )
        rollout = helpers.random_rollout(agent, reward=np.random.default_rng(0).normal(size=(4, 9)))
        assert float(agent.loss(rollout).extra.kl) == pytest.approx(0, abs=1e-6)
        agent.train(rollout)
        return float(agent.loss(rollout).extra.kl)

    assert 1e-4 < kl_after(1e-4) < 3e-4 < kl_after(None)


def test_stock_drivers_and_buffers_feed_it():
    env = TFPyEnvironment(load_environment("Pendulum-v1", num_envs=2, seed=0))
    agent = PPOAgent(env.time_step_spec(), env.action_spec())
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 2)
    DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=20).run()
    before = values_of(agent.policy)
    assert np.isfinite(agent.train(buffer.gather_all()).loss)
    assert not same(before, values_of(agent.policy))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bc_steps": 5}, "need demonstrations"),
        ({"num_epochs": 0}, "num_epochs must be a whole number of at least 1"),
        ({"discount_factor": 99}, "discount_factor must be a number from 0 to 1"),
        ({"learning_rate": "fast"}, "learning_rate must be a number"),
        ({"actor_layers": 64}, "list of widths"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        PPOAgent(STEP_SPEC, DISCRETE, **settings)
