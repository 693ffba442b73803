"""A task whose action is a choice and a number, and a script that solves it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Gantry(gymnasium.Env):
    """Moves to the origin, along one chosen axis at a time. The reward is minus the distance."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Dict(axis=spaces.Discrete(2), move=spaces.Box(-0.5, 0.5, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._time = self.np_random.uniform(-4, 4, 2), 0
        return self._position.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._position[action["axis"]] += action["move"][0]
        self._time += 1
        reward = -float(np.linalg.norm(self._position))
        return self._position.astype(np.float32), reward, False, self._time == 20, {}


def to_origin(position: np.ndarray) -> dict[str, Any]:
    axis = np.abs(position).argmax()
    return {"axis": axis, "move": np.clip(-position[[axis]], -0.5, 0.5)}
