"""Plays fresh episodes on Gymnasium's own simulators, with none of tfgail's evaluation code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tree

# Training draws its environments' seeds from below this.
FIRST_SEED = 2**31
_BATCH_SIZE = 50
_FIRST, _MID = 0, 1

# Maps a batch of TF-Agents time steps to a batch of actions.
Act = Callable[[Any], Any]


class Played(NamedTuple):
    """Each episode's return, its best reward, and whether any of its steps was a success."""

    returns: np.ndarray
    best_rewards: np.ndarray
    successes: np.ndarray


def acting(run: Any) -> Act:
    """Acts with a run's export, which keeps its own state and clears it at a first step."""
    return lambda time_step: run.policy.action(time_step).action


def play(
    act: Act, make_env: Callable[[], gymnasium.Env], seeds: Sequence[int], max_steps: int = 1000
) -> Played:
    """Plays one episode for each seed."""
    envs = [make_env() for _ in seeds[:_BATCH_SIZE]]
    starts = range(0, len(seeds), len(envs))
    batches = [_play_batch(act, envs, seeds[at : at + len(envs)], max_steps) for at in starts]
    for env in envs:
        env.close()
    return Played(*map(np.concatenate, zip(*batches, strict=True)))


def _play_batch(
    act: Act, envs: Sequence[gymnasium.Env], seeds: Sequence[int], max_steps: int
) -> Played:
    from tf_agents.trajectories.time_step import TimeStep

    size, running = len(seeds), set(range(len(seeds)))
    observations = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=False)]
    played = Played(np.zeros(size), np.full(size, -np.inf), np.zeros(size, bool))
    no_reward = np.zeros(size, np.float32)
    for time in range(max_steps):
        batch = tree.map_structure(_stacked, *observations)
        step_type = np.full(size, _MID if time else _FIRST, np.int32)
        actions = act(TimeStep(step_type, no_reward, no_reward + 1, batch))
        for row in sorted(running):
            action = tree.map_structure(lambda x, row=row: x[row], actions)
            observations[row], reward, terminated, truncated, info = envs[row].step(action)
            played.returns[row] += reward
            played.best_rewards[row] = max(played.best_rewards[row], float(reward))
            played.successes[row] |= bool(info.get("success", info.get("is_success")))
            if terminated or truncated:
                running.remove(row)
        if not running:
            break
    return played


def _stacked(*values: Any) -> np.ndarray:
    return np.array(values, object if isinstance(values[0], str) else None)
