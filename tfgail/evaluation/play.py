"""Plays whole episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode, rows
from tfgail.core.errors import UserError
from tfgail.envs.environment import Environment
from tfgail.policies.players import stack_in_time


def play(env: Environment, act: Callable[[TimeStep], Any], most_steps: int) -> Demonstrations:
    """Returns the first episode of each row of `env`, cut off after `most_steps`."""
    seen = [env.reset()]
    actions: list[Any] = []
    lengths = np.zeros(len(seen[0].step_type), int)
    running = lengths == 0
    while running.any() and len(actions) < most_steps:
        actions.append(act(seen[-1]))
        seen.append(env.step(actions[-1]))
        lengths += running
        running &= seen[-1].step_type != ends.LAST

    steps = TimeStep(*(stack_in_time(list(field)) for field in zip(*seen, strict=True)))
    taken = stack_in_time(actions)
    terminated = ends.is_termination(steps.step_type, steps.discount)
    try:
        return Demonstrations(
            Episode(
                rows(steps.observation, (row, slice(length + 1))),
                rows(taken, (row, slice(length))),
                rewards=steps.reward[row, 1 : length + 1],
                terminated=terminated[row, length],
                truncated=True,
            )
            for row, length in enumerate(lengths)
        )
    except UserError as error:
        raise UserError(
            f"An evaluation episode is unusable: {error}. Check the environment."
        ) from None
