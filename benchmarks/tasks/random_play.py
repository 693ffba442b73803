"""Demonstrations by random actions."""

from pathlib import Path

import gymnasium
import numpy as np


def write_random_play(env_id: str, path: Path) -> Path:
    """Writes 2,000 steps. They serve for timing, since a round's work does not depend on skill."""
    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    observation, steps = env.reset(seed=0)[0], []
    for _ in range(2000):
        action = env.action_space.sample()
        following, _, terminated, truncated, _ = env.step(action)
        steps.append((observation, action, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = ("observations", "actions", "next_observations", "terminals", "timeouts")
    np.savez(path, **dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True)))
    return path
