import numpy as np
import pytest
from tf_agents.trajectories import time_step as ts

from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC, same, values_of
from tfgail import PPOAgent, load_environment
from tfgail.data.builtin import builtin_demonstrations


@pytest.mark.parametrize(
    ("env_id", "rounds", "good", "settings"),
    [
        ("Pendulum-v1", 60, -300, {"discount_factor": 0.95, "num_epochs": 10}),
    ],
)
def test_it_learns(env_id, rounds, good, settings):
    env = load_environment(env_id, num_envs=16, seed=0)
    agent = PPOAgent(env.time_step_spec(), env.action_spec(), learning_rate=1e-3, **settings)
    helpers.train_rounds(agent, env, rounds, 128)
    assert helpers.greedy_episodes(agent, env_id).return_mean > good
    assert int(agent.train_step_counter) == rounds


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


def test_a_fixed_deviation_follows_its_schedule():
    agent = PPOAgent(STEP_SPEC, CONTINUOUS, initial_std=0.5, final_std=0.1, std_decay_rounds=2)
    rollout, seen = helpers.random_rollout(agent, reward=np.ones((4, 9))), []
    for _ in range(4):
        step = ts.restart(np.zeros((1, 2), np.float32), 1)
        seen.append(agent.collect_policy.distribution(step).action.stddev()[0])
        agent.train(rollout)
    np.testing.assert_allclose(seen, np.outer([0.5, 0.3, 0.1, 0.1], [1, 2]), rtol=1e-5)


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
