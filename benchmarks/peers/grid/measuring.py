"""Measures every method's policies alike, on Gymnasium's own simulators."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import tfgail
from benchmarks import harness
from benchmarks.harness.playing import Act
from benchmarks.peers.grid.rows import Row

EPISODES = 50
_SELECTION_SEEDS, _SELECTION_EPISODES = 10**6, 5


def measure(row: Row, act: Act, seed: int, episodes: int = EPISODES) -> harness.Figures:
    first = harness.FIRST_SEED + seed * EPISODES
    make_env = functools.partial(gymnasium.make, row.env)
    returns = harness.play(act, make_env, range(first, first + episodes)).returns
    return {"return": round(returns.mean(), 2)}


def baselines(row: Row, data: Path) -> harness.Figures:
    """Returns the returns that score 0 and 1."""
    space = gymnasium.make(row.env).action_space
    space.seed(0)
    random = measure(row, lambda step: np.array([space.sample() for _ in step.step_type]), 0)
    expert = tfgail.load_demonstrations(data / row.demos).return_mean
    return {"random": random["return"], "expert": round(expert or 0, 2)}


def best_of(row: Row, policies: Sequence[Act], seed: int) -> int:
    """Returns the index of the highest return, on other episodes than the final ones."""
    episodes = seed + _SELECTION_SEEDS, _SELECTION_EPISODES
    return int(np.argmax([measure(row, act, *episodes)["return"] for act in policies]))


def greedy(output: Callable[[np.ndarray], np.ndarray], space: Any) -> Act:
    """Acts on a network's output, which is logits or else actions in the environment's units."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return lambda step: output(step.observation).argmax(-1)
    return lambda step: np.clip(output(step.observation), space.low, space.high)
