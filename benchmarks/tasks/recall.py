"""A task that needs memory: `--env benchmarks.tasks.recall:Recall-v0`."""

from typing import Any

import gymnasium
import numpy as np

STEPS = 6


class Recall(gymnasium.Env):
    """A cue shows on the first step only, and the last action must repeat it.

    A right answer earns 1, so a policy without memory can expect 0.5.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return np.array([2 * self._cue - 1, 0], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._time += 1
        over = self._time == STEPS
        observation = np.array([0, self._time / STEPS], np.float32)
        return observation, float(over and action == self._cue), over, False, {}


gymnasium.register("Recall-v0", f"{__name__}:Recall", max_episode_steps=STEPS)
