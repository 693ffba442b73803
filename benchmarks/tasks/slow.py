"""A simulator that waits 10 ms a step: `--env benchmarks.tasks.slow:SlowCartPole-v0`."""

import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


gymnasium.register("SlowCartPole-v0", f"{__name__}:SlowCartPole", max_episode_steps=500)
