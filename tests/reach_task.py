"""A walk to a goal, whose reward can be made to pay for stopping short."""

import gymnasium
import numpy as np

from tfgail import Demonstrations, Episode


class Reach(gymnasium.Env):
    """Ends with success at 0. Every step pays its closeness, so it pays never to arrive."""

    observation_space = gymnasium.spaces.Box(-3, 3, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, -0.7)
        return np.float32([self.position]), {}

    def step(self, action):
        self.position = max(self.position + 0.05 * float(action[0]), -3)
        arrived = self.position >= 0
        reward = float(np.clip(1 + self.position, 0, 1))
        return np.float32([self.position]), reward, arrived, False, {"success": arrived}


def load():
    return gymnasium.wrappers.TimeLimit(Reach(), 60)


def walks(count, **flags):
    """Script-generated episodes that all arrive, without their last observation."""
    env, random, episodes = Reach(), np.random.default_rng(0), []
    for seed in range(count):
        seen, taken, arrived = [env.reset(seed=seed)[0]], [], False
        while not arrived:
            taken.append(np.float32(random.uniform(0.6, 1, 1)))
            observation, _, arrived, *_ = env.step(taken[-1])
            seen.append(observation)
        episodes.append(Episode(np.array(seen[:-1]), np.array(taken), **flags))
    return Demonstrations(episodes)
