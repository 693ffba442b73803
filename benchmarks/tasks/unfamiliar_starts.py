"""Three of the suite's simulators, with starts outside the range that their recordings cover."""

from typing import Any

import gymnasium
import numpy as np


def _beyond(random: np.random.Generator, inner: float, outer: float) -> np.ndarray:
    """Returns a point between two squares around the origin, which have those half sides."""
    while np.abs(point := random.uniform(-outer, outer, 2)).max() <= inner:
        pass
    return point


def _push_t(env: Any, random: np.random.Generator) -> Any:
    """The recorded blocks start within 150 pixels of the middle, and these up to 200."""
    block, angle = 250 + _beyond(random, 150, 200), random.uniform(-np.pi, np.pi)
    return env.reset(options={"reset_to_state": [*random.uniform(50, 450, 2), *block, angle]})[0]


def _pick_and_place(env: Any, random: np.random.Generator) -> Any:
    """The recorded blocks start within 15 cm of the gripper, and these up to 24."""
    task = env.unwrapped
    position = task.initial_gripper_xpos[:2] + _beyond(random, 0.15, 0.24)
    task.data.joint("object0:joint").qpos[:2] = position
    task._mujoco.mj_forward(task.model, task.data)
    return task._get_obs()


def _pen(env: Any, random: np.random.Generator) -> Any:
    """The recorded targets are turned by up to 1 radian about two axes, and these by up to 2."""
    from gymnasium_robotics.utils.rotations import euler2quat

    task = env.unwrapped
    target = euler2quat(np.append(_beyond(random, 1, 2), 0))
    task.set_env_state(task.get_env_state() | {"desired_orien": target})
    return task._get_obs()


STARTS = {"push_t": _push_t, "pick_and_place": _pick_and_place, "pen": _pen}


class UnfamiliarStarts(gymnasium.Wrapper):
    """Moves the object or the target of the suite's task `name` after each reset."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        self._start = STARTS[name]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed)
        return self._start(self.env, np.random.default_rng(seed)), info
