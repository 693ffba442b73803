import importlib.util

import gymnasium
import numpy as np
import pytest
from tf_agents.environments import tf_py_environment, utils

from tests.helpers import FIRST, LAST, MID
from tfgail import UserError, load_environment
from tfgail.envs.envpool_vector import EnvPoolVector

needs_envpool = pytest.mark.skipif(not importlib.util.find_spec("envpool"), reason="no EnvPool")
both_engines = pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=needs_envpool)])


def history(env_id, action, steps, *, pooled, limit=None, seed=0):
    """Returns [T, B] time steps under one constant action."""
    kwargs = {"max_episode_steps": limit} if limit else {}
    with load_environment(
        env_id, num_envs=3, seed=seed, use_envpool=pooled, env_kwargs=kwargs
    ) as env:
        assert isinstance(env.simulator, EnvPoolVector) == pooled
        seen = [env.reset()] + [env.step(np.array([action] * 3)) for _ in range(steps)]
    return type(seen[0])(*map(np.stack, zip(*seen, strict=True)))


@both_engines
def test_a_time_limit_keeps_its_discount_and_the_next_step_restarts(pooled):
    steps = history("CartPole-v1", 0, 8, pooled=pooled, limit=3)
    assert steps.step_type.T.tolist() == [[FIRST, MID, MID, LAST] * 2 + [FIRST]] * 3
    assert steps.reward.T.tolist() == [[0, 1, 1, 1] * 2 + [0]] * 3
    assert (steps.discount == 1).all()
    assert (steps.observation[3, :, 1] < -0.5).all()  # The true final observation
    assert (np.abs(steps.observation[4]) <= 0.05).all()


@both_engines
def test_the_registered_time_limit_applies(pooled):
    steps = history("Pendulum-v1", [0.0], 402, pooled=pooled)
    assert np.flatnonzero(steps.step_type[:, 0] == LAST).tolist() == [200, 401]
    assert (steps.discount == 1).all()


@both_engines
def test_a_termination_has_discount_zero_even_on_the_limits_step(pooled):
    steps = history("CartPole-v1", 0, 100, pooled=pooled, limit=9)
    fallen = np.abs(steps.observation[..., 2]) > np.radians(12)
    np.testing.assert_array_equal(steps.discount == 0, fallen)
    np.testing.assert_array_equal(steps.step_type[1:] == FIRST, steps.step_type[:-1] == LAST)
    on_the_limit = (steps.step_type[:-9] == FIRST) & (steps.step_type[9:] == LAST)
    assert set(fallen[9:][on_the_limit]) == {True, False}


@both_engines
def test_seeds_repeat_and_differ(pooled):
    runs = [history("CartPole-v1", 0, 30, pooled=pooled, seed=s).observation for s in (1, 1, 50)]
    np.testing.assert_array_equal(runs[0], runs[1])
    assert len({start.tobytes() for start in [*runs[0][0], *runs[2][0]]}) == 6


@needs_envpool
@pytest.mark.parametrize("env_id", ["Hopper-v4", "Walker2d-v4", "HalfCheetah-v4"])
def test_envpool_steps_as_gymnasium_does_from_the_same_state(env_id):
    pytest.importorskip("mujoco")
    reference = gymnasium.make(env_id).unwrapped
    reference.reset()
    action = np.full(reference.action_space.shape, 0.3, np.float32)
    steps = history(env_id, action, 5, pooled=True)
    start, joints = steps.observation[0, 0], reference.model.nq - 1
    reference.set_state(np.r_[0, start[:joints]], start[joints:])
    for time in range(1, 6):
        observation, reward, *_ = reference.step(action)
        np.testing.assert_allclose(steps.observation[time, 0], observation, atol=1e-3)
        assert steps.reward[time, 0] == pytest.approx(reward, abs=1e-3)


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "tests.helpers:Mixed-v0"],
)
def test_single_environments_pass_tf_agents_own_validation(env_id):
    env = load_environment(env_id, seed=0)
    utils.validate_py_environment(env, episodes=2)
    assert tf_py_environment.TFPyEnvironment(env).reset().step_type.shape == (1,)


@pytest.mark.parametrize(
    ("env_id", "message"),
    [("cartpole-v1", "Did you mean: `CartPole`"), ("nowhere:Thing-v0", "nowhere")],
)
def test_an_unknown_id_is_explained(env_id, message):
    with pytest.raises(UserError, match=message):
        load_environment(env_id)


def test_a_missing_simulator_names_its_extra(monkeypatch):
    def make(*_, **__):
        raise gymnasium.error.DependencyNotInstalled("MuJoCo is not installed")

    monkeypatch.setattr(gymnasium, "make", make)
    with pytest.raises(UserError, match=r"\[mujoco\]"):
        load_environment("Hopper-v4")


@needs_envpool
@pytest.mark.parametrize("env_id", ["Humanoid-v4", "Humanoid-v5", "Ant-v5"])
def test_contact_forces_are_observed_whichever_engine_runs(env_id):
    pytest.importorskip("mujoco")
    with load_environment(env_id, num_envs=2, seed=0) as env:
        env.reset()
        still = np.zeros((2, *env.action_spec().shape), np.float32)
        assert any(env.step(still).observation[:, -78:].any() for _ in range(30))
