"""Plays one episode of a Gymnasium environment, and keeps it."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tfgail.core.episode import Episode, each

# Is given the environment after each reset, and returns a function from observation to action.
Demonstrator = Callable[[gymnasium.Env], Callable[[Any], Any]]


def one_episode(
    env: gymnasium.Env,
    demonstrator: Demonstrator,
    seed: int,
    most_steps: float = np.inf,
    succeeded: Callable[[gymnasium.Env, float, Any], bool | None] = lambda *_: None,
) -> Episode:
    """Plays an episode. It is a success if `succeeded` says so of any step's reward and info."""
    success = None
    observations, actions, rewards = [copied(env.reset(seed=seed)[0])], [], []
    act = demonstrator(env)
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(act(observations[-1]))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        if not success and (verdict := succeeded(env, float(reward), info)) is not None:
            success = verdict
        observations.append(copied(observation))
        rewards.append(reward)
        truncated = truncated or len(rewards) >= most_steps
    return Episode(
        stacked(observations),
        stacked(actions),
        rewards=np.array(rewards),
        terminated=terminated,
        truncated=truncated,
        success=success,
    )


def copied(observation: Any) -> Any:
    """Some environments return the same array every time, with new content."""
    return each(lambda x: x.copy() if isinstance(x, np.ndarray) else x, observation)


def stacked(steps: list[Any]) -> Any:
    """Joins nests along a new first axis."""
    if isinstance(steps[0], dict):
        return {key: stacked([step[key] for step in steps]) for key in steps[0]}
    if isinstance(steps[0], tuple):
        return tuple(stacked(list(parts)) for parts in zip(*steps, strict=True))
    return np.array(steps, object if isinstance(steps[0], str) else None)
