"""Plays one episode in each environment of a batch."""

import numpy as np
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.trajectories.time_step import TimeStep

from tfgail.core import ends
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode, each, rows
from tfgail.core.errors import UserError
from tfgail.core.frames import may_be_frame
from tfgail.policies.py_policies import stack_in_time


def play_episodes(
    env: PyEnvironment, policy: PyPolicy, max_steps: int, *, keep_images: bool = True
) -> Demonstrations:
    """Resets a batch of environments, and returns the first episode of each.

    Args:
        env: The batched environment.
        policy: The policy to act with, from its initial state.
        max_steps: The length at which an episode is truncated.
        keep_images: If false, empty text stands in for each image, which saves memory.

    Raises:
        UserError: An episode is invalid, for example because an observation is not finite.
    """

    def recorded(step: TimeStep) -> TimeStep:
        return step if keep_images else step._replace(observation=each(_no_image, step.observation))

    time_step = env.reset()
    time_steps, actions = [recorded(time_step)], []
    lengths = np.zeros(len(time_step.step_type), int)
    running, state = lengths == 0, policy.get_initial_state(len(lengths))
    for _ in range(max_steps):
        # A row that restarted would make a policy with chunks plan for the whole batch.
        step_type = np.where(running, time_step.step_type, ends.LAST).astype(np.int32)
        action, state, _ = policy.action(time_step._replace(step_type=step_type), state)
        time_step = env.step(action)
        actions.append(action)
        time_steps.append(recorded(time_step))
        lengths += running
        running &= time_step.step_type != ends.LAST
        if not running.any():
            break

    steps = TimeStep(*map(stack_in_time, zip(*time_steps, strict=True)))
    action = stack_in_time(actions)
    terminated = ends.is_termination(steps.step_type, steps.discount)
    try:
        return Demonstrations(
            Episode(
                # A view would keep every frame of the batch alive, also those after each end.
                each(np.copy, rows(steps.observation, (row, slice(length + 1)))),
                rows(action, (row, slice(length))),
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


def _no_image(batch: np.ndarray) -> np.ndarray:
    return np.full(len(batch), "", object) if may_be_frame(batch.shape[1:]) else batch
