import itertools
import types

import numpy as np
import pytest
import tensorflow as tf

import tfgail
from tests.helpers import LAST
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.offline import DemonstrationFeed
from tfgail.feeds.rollout import RolloutFeed
from tfgail.runtime.clock import Clock

STEPWISE = types.SimpleNamespace(
    train_sequence_length=None,
    traits=tfgail.Traits(),
    time_step_spec=types.SimpleNamespace(observation=tf.TensorSpec(())),
)


def rollouts(hide_rewards):
    def make(num_envs=None, seed=0):
        return tfgail.load_environment(
            "CartPole-v1", num_envs=num_envs, seed=seed, use_envpool=False
        )

    agent = tfgail.PPOAgent(make().time_step_spec(), make().action_spec())
    context = FeedContext(agent, make, None, hide_rewards, 0, Clock())
    with RolloutFeed(num_envs=3, rollout_steps=40).open(context) as batches:
        return next(batches), next(batches)


def test_rollouts_join_up_and_count_real_steps():
    first, second = rollouts(hide_rewards=False)
    frames = first.experience
    assert frames.observation.shape == (3, 41, 4)
    np.testing.assert_array_equal(frames.observation[:, -1], second.experience.observation[:, 0])
    np.testing.assert_array_equal(frames.next_step_type[:, :-1], frames.step_type[:, 1:])
    assert first.env_steps == frames.reward.sum() < 120  # CartPole pays 1 for each real step.
    real = frames.step_type[:, :-1] != LAST
    accelerated_right = np.diff(frames.observation[..., 1]) > 0
    np.testing.assert_array_equal(frames.action[:, :-1][real], accelerated_right[real])
    np.testing.assert_array_equal(frames.discount[:, :-1] == 0, frames.step_type[:, 1:] == LAST)


def test_an_imitator_is_fed_no_reward():
    assert not any(batch.experience.reward.any() for batch in rollouts(hide_rewards=True))


@pytest.mark.parametrize("steps", [3, 40_000])
def test_demonstrations_are_all_served_without_rewards(steps):
    count = np.arange(steps)
    episode = tfgail.Episode(np.arange(steps + 1.0), count, rewards=np.ones(steps))
    context = FeedContext(STEPWISE, None, tfgail.Demonstrations([episode]), True, 0, Clock())
    with DemonstrationFeed(batch_size=500).open(context) as batches:
        served = [batch.experience for batch in itertools.islice(batches, 4)]
    assert all(
        np.array_equal(b.action, b.observation) and b.action.shape == (50, 500) for b in served
    )
    assert not any(batch.reward.any() for batch in served)
    assert set(np.ravel([batch.action for batch in served])) == set(count)
