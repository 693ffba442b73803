"""Finds out whether a task ends when it is played badly."""

import copy

import gymnasium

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
