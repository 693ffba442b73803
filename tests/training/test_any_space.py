"""On any spaces, a preset is refused before training, or exports what its policy does."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.trajectories import restart

import tfgail
from tfgail.data.recording import one_episode

pytestmark = pytest.mark.usefixtures("plain_graphs")

KEYS = ("joint pos", "pos[0]", "angle(deg)", "größe", "joint-pos", "arm/pos", "action", "seed", "0")
PRESETS = ("bc", "flow", "sequence", "gail_ppo", "airl", "gail_dqn", "gail_sac", "gail_ddpg")
BRIEF = [
    *(f"tfgail.{name}Agent.bc_steps = 5" for name in ("PPO", "DQN", "SAC", "DDPG")),
    "tfgail.RolloutFeed.rollout_steps = 4",
    "tfgail.ReplayFeed.warmup_steps = 0",
    "tfgail.ReplayFeed.updates = 2",
    "tfgail.RoboticsTransformer.layers = 1",
    "tfgail.FlowAgent.blocks = 1",
]


def draw_space(random, depth):
    kind = random.integers(7 if depth else 5)
    if kind > 4:
        parts = [draw_space(random, depth - 1) for _ in range(random.integers(1, 4))]
        keys = random.permutation(KEYS).tolist()
        return (
            spaces.Tuple(parts) if kind == 5 else spaces.Dict(dict(zip(keys, parts, strict=False)))
        )
    if kind < 2:
        shape = tuple(random.integers(1, 4, random.integers(3)).tolist())
        low = random.integers(-5, 5)
        return spaces.Box(low, low + 3, shape, random.choice([np.float32, np.float64]))
    if kind == 2:
        return spaces.Discrete(random.integers(2, 5), start=random.integers(-2, 3))
    if kind == 3:
        return spaces.MultiDiscrete([2, 3], start=random.integers(-2, 3, 2))
    return spaces.MultiBinary(2)


class Anything(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self._time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._time += 1
        return self.observation_space.sample(), 0.0, False, self._time == 6, {}


@pytest.mark.parametrize("seed", range(12))
def test_a_run_is_refused_at_its_start_or_exports_its_policy(tmp_path, seed):
    def make():
        random = np.random.default_rng(seed)
        observed = spaces.Dict(
            {key: draw_space(random, 1) for key in random.choice(KEYS, 3).tolist()}
        )
        return Anything(observed if seed % 3 else draw_space(random, 2), draw_space(random, 2))

    env, preset, updates = make(), PRESETS[seed % len(PRESETS)], []
    env.action_space.seed(seed)
    demos = tfgail.Demonstrations(
        one_episode(env, lambda _: lambda _: env.action_space.sample(), index) for index in range(4)
    )
    settings = {"steps": 2, "evaluations": 0, "final_episodes": 2, "animation": False}
    settings |= {"env": make, "demos": demos, "root_dir": tmp_path}
    try:
        run = tfgail.train(preset, BRIEF, callbacks=lambda *call: updates.append(call), **settings)
    except tfgail.UserError as error:
        assert not updates and "\n" not in str(error)
        assert preset in ("gail_dqn", "gail_sac", "gail_ddpg") and "action" in str(error)
        return
    spec, policy = run.agent.time_step_spec.observation, run.agent.policy
    seen = tf.nest.flatten(demos.episodes[0].observations)
    seen = [tf.cast(x, leaf.dtype) for x, leaf in zip(seen, tf.nest.flatten(spec), strict=True)]
    step = restart(tf.nest.pack_sequence_as(spec, seen), 7)
    wanted = policy.action(step, policy.get_initial_state(7)).action
    found = run.policy.action(tf.nest.map_structure(np.asarray, step)).action
    for ours, theirs in zip(*map(tf.nest.flatten, (found, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
