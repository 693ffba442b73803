"""Finds out what ends a task: its goal, or bad play."""

import copy

import gymnasium
import numpy as np

from tfgail.envs.guard import guarded

_EPISODES, _MIN_STEPS, _MAX_STEPS = 3, 100, 1000


def ends_by_chance(env: gymnasium.Env, steps: int) -> bool:
    """Returns whether random actions terminate any of a few episodes within about `steps` steps."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    for seed in range(_EPISODES):
        guarded(lambda seed=seed: env.reset(seed=seed))
        for _ in range(min(max(steps, _MIN_STEPS), _MAX_STEPS)):
            terminated, truncated = guarded(env.step, actions.sample())[2:4]
            if terminated:
                return True
            if truncated:
                break
    return False


def goes_on_at_its_goal(env: gymnasium.Env) -> bool:
    """Returns whether it has Gymnasium-Robotics' interface for goals, and does not end at one."""
    ask, space = getattr(env.unwrapped, "compute_terminated", None), env.unwrapped.observation_space
    goals = space.get("desired_goal") if isinstance(space, gymnasium.spaces.Dict) else None
    if ask is None or not isinstance(goals, gymnasium.spaces.Box):
        return False
    goal = np.zeros(goals.shape)
    return not guarded(ask, goal, goal, {})
