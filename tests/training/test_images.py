"""The adversarial and reinforcement presets take large images, in any layout."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import BoundedTensorSpec

import tfgail
from tests import helpers
from tests.helpers import run_job
from tfgail import Demonstrations
from tfgail.data.recording import one_episode
from tfgail.feeds import frame_stacks
from tfgail.feeds.feed import FeedContext
from tfgail.feeds.replay_table import serve_replay
from tfgail.networks.fixed_features import FixedFeatures
from tfgail.networks.preprocessor import Preprocessor
from tfgail.runtime.clock import Clock


class Bar(gymnasium.Env):
    """A bar moves left or right, and earns 1 for each step towards the middle."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (2, 32, 32), np.uint8), mode=spaces.Discrete(2)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._places = [self.np_random.integers(8)] * 2
        return self._observation(), {}

    def best(self):
        return int(self._places[-1] < 4)

    def step(self, action):
        reward = float(action == self.best())
        self._places.append(np.clip(self._places[-1] + 2 * action - 1, 0, 7))
        return self._observation(), reward, False, False, {}

    def _observation(self):
        columns = np.arange(32) // 4 == np.array(self._places[-2:])[:, None]
        return {"camera": np.uint8(255 * columns[:, None].repeat(32, 1)), "mode": 1}


gymnasium.register("Bar-v0", Bar, max_episode_steps=10)


@pytest.mark.parametrize(
    ("presets", "steps", "bindings"),
    [
        ("gail_ppo from_scratch", 8000, []),
        ("gail_ppo state_only", 3000, ["PPOAgent.bc_steps = 300", "PPOAgent.warmup_rounds = 3"]),
        ("dqn", 3000, ["DQNAgent.discount_factor = 0.5", "DQNAgent.n_step = 1"]),
    ],
)
def test_a_preset_learns_from_stacked_frames(tmp_path, presets, steps, bindings):
    flags = {"env": "Bar-v0", "evaluations": 1, "final_episodes": 20}
    if presets != "dqn":
        with gymnasium.make("Bar-v0") as env:
            episodes = (one_episode(env, _expert, seed) for seed in range(30))
            flags["demos"] = Demonstrations(episodes)
    summary = run_job(presets, tmp_path, *(f"tfgail.{x}" for x in bindings), steps=steps, **flags)
    assert summary["history"][0]["return"] < 8.5 and summary["return_mean"] > 9
    if presets == "dqn":
        assert tfgail.load_run(tmp_path).agent.policy.actor.encoder.size == 64 + 2


def _expert(env):
    return lambda _: env.unwrapped.best()


@pytest.mark.parametrize("join", [np.stack, np.concatenate, np.dstack])
def test_a_replay_holds_each_stacked_frame_once_and_returns_it_whole(join):
    frame_shape = (3, 32, 32) if join is np.concatenate else (32, 32, 3)
    video = np.random.default_rng(0).integers(1, 256, (2, 11, *frame_shape), np.uint8)
    stacks = np.array([[join(list(row[t : t + 3])) for t in range(9)] for row in video])
    packed, _ = frame_stacks.pack(stacks[0])
    assert np.count_nonzero(packed) == packed.size * 11 // 27

    context = FeedContext(None, None, None, True, 0, Clock())
    with serve_replay(4, 2, context, compact_images=True) as replay:
        places = np.arange(18).reshape(2, 9)
        frames = tf.nest.map_structure(np.asarray, helpers.trajectory(places, places))
        replay.add(frames._replace(observation=stacks))
        windows = replay.sample((3, 20)).windows
    assert set(windows.action.ravel() // 9) == {0, 1}
    assert (windows.observation == np.concatenate(stacks)[windows.action]).all()


def test_fixed_features_keep_distances_and_show_an_unseen_scene():
    random, spec = np.random.default_rng(0), BoundedTensorSpec((32, 32, 3), tf.float32, 0, 1)
    images = np.float32(random.random((200, 5)) @ random.random((5, 3072)) / 5)
    features = FixedFeatures(Preprocessor(spec), images.reshape(-1, 32, 32, 3))
    found = features.in_blocks(images.reshape(-1, 32, 32, 3))
    before, after = (np.linalg.norm(x[1:] - x[0], axis=1) for x in (images, found))
    np.testing.assert_allclose(after / before, after[0] / before[0], 0.01)
    assert found[:, :-1].var(0).mean() == pytest.approx(1, 0.01)
    assert features(np.float32(random.random((1, 32, 32, 3))))[0, -1] > 100 * found[:, -1].max()
