import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import time_step_spec

from tfgail import load_environment
from tfgail.envs.make import succeeded
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.policies.playing import play_episodes


class Countdown(gymnasium.Env):
    """Terminates after `seed % 7 + 1` steps, pays the action, and succeeds only at step 3."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8), left=spaces.Discrete(8)
    )
    action_space = spaces.Discrete(9)
    steps_simulated = 0

    def reset(self, *, seed=None, options=None):
        self.time, self.length = 0, (seed or 0) % 7 + 1
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        Countdown.steps_simulated += 1
        return self.observe(), action, self.time == self.length, False, {"success": self.time == 3}

    def observe(self):
        return {"image": np.zeros((8, 8, 3), np.uint8), "left": self.length - self.time}


class Counting(PyPolicy):
    """Its action is the number of steps so far, which it keeps in the policy state."""

    def _get_initial_state(self, batch_size):
        return np.zeros(batch_size, np.int64)

    def _action(self, time_step, policy_state):
        assert time_step.observation["image"].shape[1:] == (8, 8, 3)
        return PolicyStep(policy_state, policy_state + 1)


def test_each_seed_plays_one_episode_and_nothing_more_is_simulated(monkeypatch):
    monkeypatch.setattr(Countdown, "steps_simulated", 0)
    seeds = np.arange(100, 163)  # More than one batch
    measurement = evaluate_policy(Counting(time_step_spec(), ()), Countdown, seeds.tolist(), 6)
    lengths, episodes = np.minimum(seeds % 7 + 1, 6), measurement.episodes.episodes
    assert [len(episode) for episode in episodes] == lengths.tolist()
    assert [episode.terminated for episode in episodes] == (seeds % 7 < 6).tolist()
    assert measurement.successes == (lengths >= 3).tolist()
    assert Countdown.steps_simulated == lengths.sum()
    assert measurement.metrics()["return_mean"] == pytest.approx(
        np.mean(lengths * (lengths - 1) / 2)
    )
    assert episodes[0].observations["left"].tolist() == [3, 2, 1, 0]
    assert episodes[0].observations["image"].ndim == 1


def test_an_alarm_counts_only_before_success_and_before_its_episode_ends():
    # The seeds 0 to 6 last 1 to 7 steps, and the first two end before they can succeed.
    first_alarm, times = np.array([0, 5, 1, 2, 3, 9, 9]), iter(range(7))
    measurement = evaluate_policy(
        Counting(time_step_spec(), ()),
        Countdown,
        range(7),
        7,
        novelty=lambda: 2.0 * (next(times) >= first_alarm),
    )
    assert measurement.alarms == [0, None, 1, 2, None, None, None]
    alarms = measurement.metrics()["alarms"]
    assert [alarms[key] for key in ("failures", "in_failures", "in_successes")] == [2, 1, 2]
    assert alarms["balanced_accuracy"] == pytest.approx((1 / 2 + 3 / 5) / 2)
    assert alarms["return_with"] == pytest.approx((0 + 3 + 6) / 3)


def test_an_attribute_named_mission_does_not_make_a_reward_a_success():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.mission = "stay up"
    assert succeeded(env, 1.0, {}) is None and succeeded(env, 1.0, {"success": False}) is False


def test_a_played_episode_keeps_none_of_its_batchs_other_frames_alive():
    with load_environment(Countdown, num_envs=3, seed=0) as env:
        episodes = play_episodes(env, Counting(time_step_spec(), ()), 7).episodes
    assert len(set(map(len, episodes))) > 1
    for episode in episodes:
        image = episode.observations["image"]
        assert (image if image.base is None else image.base).size == (len(episode) + 1) * 192
