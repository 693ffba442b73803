import collections
import functools
import itertools

import gymnasium
import numpy as np
import pytest

import tfgail
from tests.helpers import FIRST, LAST, MID, trajectory
from tfgail.feeds.dagger import DAggerFeed
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.replay import ReplayFeed
from tfgail.feeds.replay_table import serve_replay
from tfgail.feeds.rollout import EpisodeFeed
from tfgail.runtime.clock import Clock


class Counter(gymnasium.Env):
    """Shows a count that goes up at every step and reset, and the last action."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    count = -1

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count, action]), 1.0, False, False, {}


gymnasium.register("Counter-v0", Counter, max_episode_steps=6)


def context(make_agent, env_id="Counter-v0", **fields):
    def make(num_envs=None, seed=0):
        return tfgail.load_environment(env_id, num_envs=num_envs, seed=seed, use_envpool=False)

    agent = make_agent(make().time_step_spec(), make().action_spec())
    return FeedContext(agent, make, None, True, 0, Clock(), **fields)


def block(first, step_type):
    frames = trajectory(
        np.arange(first, first + 3).reshape(1, 3, 1), [[0] * 3], step_type=[step_type]
    )
    return type(frames)(*(x if isinstance(x, tuple) else x.numpy() for x in frames))


def shares(replay):
    samples = [replay.sample((4096,)) for _ in range(40)]
    starts = np.concatenate([sample.windows.observation[:, 0, 0] for sample in samples]).astype(int)
    claimed = dict(zip(starts, np.concatenate([d.probabilities for d in samples]), strict=True))
    return (
        {k: n / len(starts) for k, n in collections.Counter(starts).items()},
        claimed,
        samples[-1],
    )


def test_windows_are_drawn_evenly_then_by_priority_and_old_blocks_leave():
    with serve_replay(
        blocks=2, width=2, context=FeedContext(None, None, None, True, 0, Clock())
    ) as replay:
        for first, kinds in [(0, [MID] * 3), (10, [MID] * 3), (20, [LAST, FIRST, MID])]:
            replay.add(block(first, kinds))
        found, claimed, last = shares(replay)
        assert claimed == pytest.approx({10: 1 / 3, 11: 1 / 3, 21: 1 / 3})
        assert found == pytest.approx(claimed, abs=0.04)
        replay.reprioritize(
            last.indices, np.select([last.windows.observation[:, 0, 0] == 11], [8.0], 1)
        )
        found, claimed, _ = shares(replay)
        assert claimed == pytest.approx({10: 0.1, 11: 0.8, 21: 0.1})
        assert found == pytest.approx(claimed, abs=0.04)


@pytest.mark.parametrize("rollout_steps", [1, 5])
def test_n_step_windows_run_across_blocks_and_start_on_every_real_step(rollout_steps):
    feed = ReplayFeed(
        num_envs=1, rollout_steps=rollout_steps, warmup_steps=17, updates=64, batch_size=64
    )
    with feed.open(context(functools.partial(tfgail.DQNAgent, n_step=3))) as batches:
        batch, *later = itertools.islice(batches, 12)  # One draw misses some blocks.
    windows = batch.experience
    counts = windows.observation[..., 0]
    assert counts.shape == (64, 64, 4) and (np.diff(counts) == 1).all() and batch.env_steps >= 17
    starts = {n for each in later for n in each.experience.observation[:, :, 0, 0].ravel()}
    assert {n for n in starts if n < 17} == {n for n in range(17) if n % 7 != 6}
    real = windows.step_type[..., :-1] != LAST
    np.testing.assert_array_equal(
        windows.action[..., :-1][real], windows.observation[..., 1:, 1][real]
    )
    assert not windows.reward.any()


def test_episodes_are_whole_and_padded():
    with EpisodeFeed(episodes=5).open(
        context(tfgail.ReinforceAgent, "Door-v0", horizon=20)
    ) as batches:
        for batch in itertools.islice(batches, 2):
            frames = batch.experience
            lengths = (frames.step_type != LAST).sum(1)
            assert batch.env_steps == lengths.sum() and len(set(lengths)) > 1
            for row, length in enumerate(lengths):
                assert frames.step_type[row].tolist() == [FIRST] + [MID] * (length - 1) + [LAST] * (
                    21 - length
                )
                assert frames.action[row, :length].tolist() == [0] * (length - 1) + [1]
                assert frames.discount[row, length - 1] == 0


def test_dagger_stores_the_experts_labels_while_the_learner_takes_over():
    given = context(tfgail.BCAgent, expert=lambda step: np.ones(len(step.step_type), np.int64))
    given.agent.trainable_variables[0].assign(
        given.agent.trainable_variables[0] * 0
    )  # It takes action 0.
    with DAggerFeed(num_envs=50, rollout_steps=7, mixing_steps=600).open(given) as batches:
        frames = list(itertools.islice(batches, 3))[-1].experience
    assert (frames.action == 1).all()
    acted = frames.step_type == MID
    rounds, taken = frames.observation[acted][:, 0] // 7, frames.observation[acted][:, 1]
    np.testing.assert_allclose(
        [taken[rounds == n].mean() for n in range(3)], [1, 0.5, 0], atol=0.12
    )
