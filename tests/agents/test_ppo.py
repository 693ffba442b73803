import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

from tests import helpers
from tests.helpers import CONTINUOUS, DISCRETE, STEP_SPEC, same, values_of
from tfgail import Demonstrations, Episode, PPOAgent, load_environment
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


def test_the_bc_weight_halves_in_its_half_life():
    demonstrations = helpers.random_demonstrations()
    agent = PPOAgent(
        STEP_SPEC, DISCRETE, demonstrations=demonstrations, bc_weight=4.0, bc_half_life=2
    )
    rollout, weights = helpers.random_rollout(agent), []
    for _ in range(5):
        loss, parts = agent.loss(rollout)
        weights.append(
            (loss - parts.policy_gradient_loss - parts.value_estimation_loss) / parts.bc_loss
        )
        agent.train(rollout)
    np.testing.assert_allclose(weights, [4, 8**0.5, 2, 2**0.5, 1], rtol=1e-4)


def test_missing_actions_are_inferred_and_cloned_during_the_warm_up():
    """The action moves the state, and the expert halves its first number."""

    def moved(state, action):
        return state + action - [0, 2]

    def expert(state):
        return np.stack([-state[..., 0] / 2, np.full(state.shape[:-1], 2.5)], -1)

    random = np.random.default_rng(0)
    starts = random.uniform(-1, 1, (200, 2))
    episodes = [Episode(np.array([s, moved(s, expert(s))]), np.zeros((1, 0))) for s in starts]
    settings = {"bc_steps": 600, "warmup_rounds": 3, "infer_actions": True}
    agent = PPOAgent(STEP_SPEC, CONTINUOUS, demonstrations=Demonstrations(episodes), **settings)
    agent.initialize()

    def error():
        actions = agent.policy.action(ts.restart(starts.astype(np.float32), 200)).action
        return np.abs(actions - expert(starts)).mean()

    assert error() > 0.3
    train = tf.function(agent.train, autograph=False)
    for _ in range(3):
        state = random.uniform(-1, 1, (500, 2))
        action = random.uniform([-1, 0], [1, 4], (500, 2, 2)).astype(np.float32)
        frames = np.stack([state, moved(state, action[:, 0])], 1)
        train(helpers.trajectory(frames, action, info={"log_probability": tf.zeros([500, 2])}))
    assert error() < 0.05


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
        ({"bc_half_life": 0}, "bc_half_life must be"),
        ({"num_epochs": 0}, "num_epochs must be a whole number of at least 1"),
        ({"discount_factor": 99}, "discount_factor must be a number from 0 to 1"),
        ({"learning_rate": "fast"}, "learning_rate must be a number"),
        ({"actor_layers": 64}, "list of widths"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        PPOAgent(STEP_SPEC, DISCRETE, **settings)
