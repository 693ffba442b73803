"""Script-generated demonstrations for two small tasks, recorded when they are asked for."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.data.recording import one_episode


def _balance(observation: np.ndarray) -> int:
    """Pushes the cart under the pole, and gently back to the centre."""
    return int(observation @ (0.1, 0.5, 5.0, 1.5) > 0)


def _swing_up(observation: np.ndarray) -> np.ndarray:
    """Pumps in the energy that standing upright takes, then holds the pendulum there."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        torque = -10 * math.atan2(sine, cosine) - 2 * speed
    else:
        missing_energy = 15 * (1 - cosine) - speed**2 / 2
        torque = missing_energy * speed
    return np.clip([torque], -2, 2).astype(np.float32)


# Each task's script, and how many episodes it records.
SCRIPTS: dict[str, tuple[Callable[[np.ndarray], Any], int]] = {
    "CartPole-v1": (_balance, 10),
    "Pendulum-v1": (_swing_up, 50),
}


def builtin_demonstrations(env_id: str) -> Demonstrations:
    """Returns the same episodes every time."""
    return record(env_id, *SCRIPTS[env_id])


def record(env_id: str, script: Callable[[np.ndarray], Any], count: int) -> Demonstrations:
    """Plays `script` for `count` episodes, seeded 0, 1, 2 and so on."""
    with gymnasium.make(env_id) as env:
        return Demonstrations(one_episode(env, lambda _: script, seed) for seed in range(count))
